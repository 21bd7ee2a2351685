//go:build lab

package lxd_test

import (
	"path/filepath"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestContract(t *testing.T) {
	e2e.OnEachFlavor(t, func(t *testing.T, flavor lab.Flavor) {
		// A server of its own, since the hundreds of clients that this makes would slow the other tests.
		s := lab.StartServer(t, flavor)
		target := e2e.LXDTarget{Store: s, Listens: s.Address,
			NewToken: func(t *testing.T) lab.Token { return s.Mint(t) }, Client: flavor}
		byKey := func(t *testing.T, m *lab.Machine, token string) func() bool {
			instance := e2e.InInstance(t, s, m)
			instance.Set(t, e2e.TokenKey, token)
			return func() bool { return instance.Get(t, e2e.TokenKey) != "" }
		}
		// A file is read and erased without the server, so one flavor will do.
		if flavor == lab.LXD || lab.FullSize() {
			t.Run("file", e2e.Contract{Target: target, Deliver: e2e.ByFile}.Run)
		}
		t.Run("key", e2e.Contract{Target: target, Deliver: byKey}.Run)
	})
}

type clientConfig struct {
	DefaultRemote string `yaml:"default-remote"`
	Remotes       map[string]struct{ Addr, Project, Protocol string }
	Aliases       map[string]string
}

func readClientConfig(t *testing.T, out string) (config clientConfig) {
	t.Helper()
	lab.Must(t, yaml.Unmarshal([]byte(lab.ReadFile(t, filepath.Join(out, "config.yml"))), &config))
	return config
}
