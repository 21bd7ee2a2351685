//go:build lab

package sources_test

import (
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestNoCommandEchoesASecretArgument(t *testing.T) {
	t.Parallel()
	m := lab.NewMachine(t)
	m.Env = append(m.Env, e2e.SharedVault(t).Env()...)
	for _, text := range []string{secret.NewUUID().Reveal(), "s.abcdefghijklmnopqrstuvwx"} {
		for _, command := range []string{
			"@", "--@", "-t@", "version @", "sweep @", "bootstrap @", "reset @", "mint vault @", "inspect @",
			"status @ STATE", "check @ STATE", "join @ STATE --timeout=0", "renew @ STATE", "leave @ STATE",
			"join --timeout @", "join --if-present=@", "check --config @ STATE", "check --user-data @ STATE",
			"mint vault --kv @", "mint vault --approle @", "mint vault --policy a --ca-file @",
			"mint consul --node a --auto-config --signing-key @", "bootstrap nomad --age-file @",
		} {
			line := strings.NewReplacer("@", text, "STATE", "--state-dir="+m.State).Replace(command)
			for _, form := range []string{line, line + " --json"} {
				result := lab.Exec(t, m.Command(strings.Fields(form)...))
				if output := result.Stdout + result.Stderr; output == "" || strings.Contains(output, text) {
					t.Errorf("want an answer without the secret from %v", result)
				}
			}
		}
	}
}

func TestMintPrintsAWholeCloudConfigForAJoinNamedLikeASecret(t *testing.T) {
	t.Parallel()
	v, name := e2e.SharedVault(t), secret.NewUUID().Reveal()
	kv, _ := v.NewSecret(t, e2e.Item{"key": "value"})
	result := lab.Exec(t, v.Tokenjoin("mint", "vault", "--kv", kv, "--cloud-config", "--join-name", name, "--json"))
	if !strings.Contains(result.Expect(t, 0).Stdout, name) {
		t.Errorf("the join's name is missing from %v", result)
	}
}
