package secret_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/secret"
)

const typedUUID = "3f2b8c1e-1111-2222-3333-444455556666"

func TestSecretsInArgumentsAreHidden(t *testing.T) {
	const body = "c4naryC4naryC4naryC4nary"
	for text, part := range map[string]string{
		typedUUID: "4444", strings.ToUpper(typedUUID): "4444", secret.NewUUID().Reveal() + "," + typedUUID: "4444",
		"s." + body: body, "s." + body + ".Ab3de": body, "hvb." + body: body, "AGE-SECRET-KEY-1" + body: body,
		"eyJhbGciOiJFUzI1NiJ9\n" + body: body, "tj1.vault.abc " + body: body, body + body[:19] + "=": body,
		"x\n-----BEGIN PRIVATE KEY-----\n" + body + "\n-----END PRIVATE KEY-----": body,
	} {
		for _, form := range []string{"%s", "--flag=%s", "-t%s", "NOMAD_TOKEN=%s", "'%s'\r", "%s:8200"} {
			arg := fmt.Sprintf(form, text)
			got := secret.InArguments([]string{"join", arg}).Replace(fmt.Sprintf("%q in /root/%s", arg, arg))
			if strings.Contains(got, part) {
				t.Errorf("the secret is left in %s", got)
			}
		}
	}
}

func TestIDsAndNamesAreShown(t *testing.T) {
	for _, arg := range []string{
		secret.NewUUID().Reveal(), "vm-" + typedUUID, "--out=/srv/" + typedUUID, typedUUID + ".yaml",
	} {
		if got := secret.InArguments([]string{arg}).Replace(typedUUID); got != typedUUID {
			t.Errorf("the argument %s hides an id", arg)
		}
	}
}
