package secret_test

import (
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/secret"
)

func FuzzScrub(f *testing.F) {
	f.Add("cannot read", "keyJoin hvs.short")
	f.Add("tj1.", "eyJ")
	f.Fuzz(func(t *testing.T, before, after string) {
		const body = "c4naryC4naryC4naryC4nary"
		for _, prefix := range []string{"tj1.vault.", "hvs.", "eyJ"} {
			for _, joint := range []string{" ", "=", "/", "\"", `\n`, "%22"} {
				got := secret.Scrub(before + joint + prefix + body + after)
				if strings.Count(got, body) > strings.Count(before+after, body) {
					t.Fatalf("the token is left in %q", got)
				}
			}
		}
	})
}
