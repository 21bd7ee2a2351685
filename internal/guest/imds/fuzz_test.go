package imds_test

import (
	"net/url"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/guest/imds"
)

func FuzzURL(f *testing.F) {
	for _, seed := range []string{"192.0.2.1", "https://[fd00::1]:80/", "http://a@b", "a/b", "a?", "ftp://a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, address string) {
		base, err := imds.URL(address)
		if err != nil {
			return
		}
		u, err := url.Parse(base + "/latest?q")
		if err != nil || u.Path != "/latest" || u.RawQuery != "q" || u.User != nil || u.Hostname() == "" {
			t.Fatalf("a path after %q leads to %v (%v)", base, u, err)
		}
	})
}
