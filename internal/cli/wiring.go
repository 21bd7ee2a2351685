package cli

import (
	"cmp"
	"os"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/guest/activate"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/sources/cloudconfig"
	"github.com/tokenjoin/tokenjoin/internal/guest/sources/credential"
	"github.com/tokenjoin/tokenjoin/internal/guest/sources/file"
	lxdsource "github.com/tokenjoin/tokenjoin/internal/guest/sources/lxd"
	"github.com/tokenjoin/tokenjoin/internal/guest/sources/metadata"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/consul"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/lxd"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/nomad"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/vault"
	"github.com/tokenjoin/tokenjoin/internal/join"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// engine is the table of every source and target.
func (a *app) engine(f *guestFlags) *join.Engine {
	sockets := lxdsource.DefaultSockets()
	if f.lxdSocket != "" {
		sockets = []string{f.lxdSocket}
	}
	return &join.Engine{
		FS:      a.fs,
		Journal: journal.Store{FS: a.fs, Dir: f.stateDir},
		Sources: []join.Source{
			file.New(a.fs, a.stdin, config.Dir, "/run/tokenjoin"),
			cmp.Or(f.cloudConfig, cloudconfig.New(a.fs, "/", nil)),
			lxdsource.New(sockets...),
			credential.New(a.fs, os.Getenv("CREDENTIALS_DIRECTORY")),
			metadata.New(a.fs),
		},
		Targets: []join.Target{
			lxd.Target{FS: a.fs, Network: pinned.System(), Getenv: os.Getenv},
			consul.Target{FS: a.fs, Network: pinned.System()},
			vault.Target{FS: a.fs, Network: pinned.System()},
			nomad.Target{FS: a.fs, Network: pinned.System()},
		},
		Activator: activate.System{Output: a.stderr, Log: a.log},
		Log:       a.log,
	}
}
