package consul

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/journal"
	"github.com/tokenjoin/tokenjoin/internal/machine"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/quote"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// ErrNotOurs means that a file is in the way which tokenjoin did not write.
var ErrNotOurs = errors.New("exists, and this join did not write it")

const defaultDir = "/etc/consul.d"

// The agent loads only what ends in .json or .hcl.
const (
	dropInFile = "tokenjoin.json"
	caFile     = "tokenjoin-ca.pem"
	tokenFile  = "tokenjoin.token"
	envFile    = "tokenjoin.env"
	introFile  = "tokenjoin-intro.jwt"
)

// folder is the agent's config folder.
type folder struct {
	fs    *disk.FS
	join  string
	dir   string
	owner *disk.Owner
	// user is what the user's own files there set.
	user    map[string]setting
	dataDir string
}

func (s *session) folder(m *membership) (*folder, error) {
	f := &folder{fs: s.FS, join: s.Spec.Name, dir: cmp.Or(s.Spec.Out, m.Dir)}
	account, err := machine.LookupAccount(cmp.Or(s.Spec.Owner, kind))
	if err != nil && s.Spec.Owner != "" {
		return nil, err
	} else if err == nil && (s.Spec.Owner != "" || os.Geteuid() == 0) {
		f.owner = &account.Owner
	}
	if f.user, err = userSettings(s.FS, f.dir); err != nil {
		return nil, err
	}
	f.dataDir = cmp.Or(s.options.DataDir, f.user["data_dir"].value)
	if f.dataDir == "" {
		// HashiCorp's packages make the first, and Debian's the second.
		if f.dataDir = "/opt/consul"; s.FS.Missing(f.dataDir) {
			f.dataDir = "/var/lib/consul"
		}
	}
	return f, nil
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f *folder) file(name, data string, mode uint32) disk.File {
	return disk.File{Path: f.path(name), Data: []byte(data), Mode: mode, Owner: f.owner, DirMode: 0o755}
}

// mark opens the environment file, which is written first. It lets a machine that has lost its journal know
// its own files.
func (f *folder) mark() string {
	return fmt.Sprintf("# Written by tokenjoin for the join %s, with the other tokenjoin* files here.\n", f.join)
}

// checkOurs fails if a file would be overwritten that is not this join's. owned is where the journal has them.
func (f *folder) checkOurs(owned string) error {
	if env, _ := f.fs.Read(f.path(envFile), config.MaxSize); owned == f.dir || strings.HasPrefix(string(env), f.mark()) {
		return nil
	}
	for _, name := range []string{envFile, caFile, tokenFile, dropInFile} {
		if info, err := f.fs.Stat(f.path(name)); err == nil && info.Regular() {
			return fault.New(fault.Local, "%s %w", f.path(name), ErrNotOurs).Next("move it away, or choose another folder with `out`")
		}
	}
	return nil
}

// drafts are the files before their content is known.
func (f *folder) drafts(m *membership) []disk.File {
	guess := *m
	if m.Mode == modeTicket && len(m.Pins) > 0 {
		guess.CA = " "
	}
	files := f.files(&guess, "")
	if m.Mode == modeAutoConfig {
		files = append(files, f.file(introFile, "", 0o600))
	}
	return files
}

// files puts the drop-in last, as it is what makes the agent use the rest.
func (f *folder) files(m *membership, dropIn string) []disk.File {
	env := f.mark()
	var files []disk.File
	if m.CA != "" {
		env += "CONSUL_CACERT=" + quote.Shell(f.path(caFile)) + "\n"
		files = append(files, f.file(caFile, m.CA, 0o644))
	}
	if m.Mode != modeAutoConfig { // there the agent alone is told its token
		env += "CONSUL_HTTP_TOKEN_FILE=" + quote.Shell(f.path(tokenFile)) + "\n"
		files = append(files, f.file(tokenFile, m.Token+"\n", 0o600))
	}
	return slices.Concat([]disk.File{f.file(envFile, env, 0o600)}, files, []disk.File{f.file(dropInFile, dropIn, 0o600)})
}

// Files implements [join.Session].
func (s *session) Files(answer *journal.Answer) ([]disk.File, error) {
	m, err := decodeMembership(answer)
	if err != nil {
		return nil, err
	}
	out, err := s.folder(m)
	if err != nil {
		return nil, err
	}
	if err := out.checkOurs(answer.Details["out"]); err != nil {
		return nil, err
	}
	if len(s.options.Join) > 0 {
		m.Join = s.options.Join
	}
	dropIn, err := json.MarshalIndent(out.dropIn(m, s.hasTLSBlock()), "", "  ")
	answer.Details["out"], answer.Units = out.dir, nil
	if out.dir == defaultDir {
		answer.Units = []string{"consul.service"}
	}
	return out.files(m, string(dropIn)+"\n"), err
}

// installedToken reads the token that the agent and the CLI use, not the journal's copy.
func (f *folder) installedToken(m *membership) (token secret.Value, err error) {
	path := f.path(tokenFile)
	if m.Mode == modeAutoConfig {
		path = f.persistedPath()
		_, token, err = f.persisted()
	} else {
		var data []byte
		data, err = f.fs.ReadIfPresent(path, config.MaxSize)
		token = secret.New(paste.Token(string(data)))
	}
	if err == nil && token.Empty() {
		err = fault.New(fault.Local, "there is no token in %s", path).Next("remove that file and run `tokenjoin`, or join with a fresh ticket")
	}
	return token, err
}
