package cli

import (
	"cmp"
	"os"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/guest/activate"
	"github.com/tokenjoin/tokenjoin/internal/guest/discover"
	"github.com/tokenjoin/tokenjoin/internal/guest/engine"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/guest/sources/cloudconfig"
	"github.com/tokenjoin/tokenjoin/internal/guest/sources/credential"
	"github.com/tokenjoin/tokenjoin/internal/guest/sources/file"
	lxdsource "github.com/tokenjoin/tokenjoin/internal/guest/sources/lxd"
	"github.com/tokenjoin/tokenjoin/internal/guest/sources/metadata"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/consul"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/lxd"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/nomad"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/vault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// engine is the table of every source.
func (a *app) engine(f *guestFlags) *engine.Engine {
	sockets := lxdsource.DefaultSockets()
	if f.lxdSocket != "" {
		sockets = []string{f.lxdSocket}
	}
	return &engine.Engine{
		Guest: &discover.Guest{
			FS:      a.fs,
			Journal: journal.Store{FS: a.fs, Dir: f.stateDir},
			Sources: source.Set{
				file.New(a.fs, a.stdin, config.Dir, "/run/tokenjoin").Declare(),
				cmp.Or(f.cloudConfig, cloudconfig.New(a.fs, "/", nil)).Declare(),
				lxdsource.New(sockets...).Declare(),
				credential.New(a.fs, os.Getenv("CREDENTIALS_DIRECTORY")).Declare(),
				metadata.New(a.fs).Declare(),
			},
			Targets: a.targets(),
			Log:     a.log,
		},
		Activator: activate.System{Output: a.stderr, Log: a.log},
	}
}

// targets is the table of every target.
func (a *app) targets() target.Set {
	return target.Set{
		lxd.Target{FS: a.fs, Network: pinned.System(), Getenv: os.Getenv},

		consul.Target{FS: a.fs, Network: pinned.System()},

		vault.Target{FS: a.fs, Network: pinned.System()},

		nomad.Target{FS: a.fs, Network: pinned.System()},
	}
}
