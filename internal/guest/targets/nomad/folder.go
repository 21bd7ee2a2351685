package nomad

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/handoff"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

const agentDir = "/etc/nomad.d"

// The files in the client's own folder.
const (
	introFile  = "intro_token.jwt"
	stateFile  = "state.db"
	idFile     = "client-id"
	secretFile = "secret-id"
)

// folder is where the join's files go. For a client that is the agent's config folder.
type folder struct {
	*credfolder.Folder
	// user is what the user's own files there set.
	user    credfolder.Config
	dataDir string
}

func (l link) folder() (f *folder, err error) {
	f = new(folder)
	if f.Folder, err = credfolder.Open(l.fs, l.job.Settings, l.member.Dir, ""); err != nil {
		return nil, err
	}
	f.user, err = f.Config()
	own := f.user.Settings["data_dir"].Value
	f.dataDir = cmp.Or(l.options.DataDir, own, l.member.DataDirs.Latest(), "/opt/nomad/data")
	return f, err
}

func (f *folder) own(name string) string { return filepath.Join(f.dataDir, "client", name) }

// readID returns "" if the agent has not written the file.
func (f *folder) readID(name string) (string, error) {
	data, err := f.FS.ReadIfPresent(f.own(name), config.MaxSize)
	return strings.TrimSpace(string(data)), err
}

// agent returns the files through which the agent takes an introduction token. t may be nil.
func (f *folder) agent(t *ticket.Ticket) handoff.Agent {
	a := handoff.Agent{
		FS:    f.FS,
		Token: disk.File{Path: f.own(introFile), Mode: 0o600, Owner: f.Owner, DirMode: 0o700},
		State: []string{f.own(stateFile), f.own(idFile), f.own(secretFile)},
		Joined: func() (bool, error) {
			state, err := f.nodeState()
			return state.registered && state.hasIdentity, err
		},
	}
	if t != nil {
		a.Token.Data = []byte(t.Secret.Reveal())
	}
	return a
}

// forgetting says how the user makes the agent a new node.
func (f *folder) forgetting() string {
	return fmt.Sprintf("stop the agent and its tasks, remove %s, %s and %s from %s",
		stateFile, idFile, secretFile, f.own(""))
}
