package consul

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

const (
	defaultDir = "/etc/consul.d"
	introFile  = "tokenjoin-intro.jwt"
)

// folder is the agent's config folder.
type folder struct {
	*credfolder.Folder
	// user is what the user's own files there set.
	user    map[string]credfolder.Setting
	dataDir string
}

func (s *session) folder(m *membership) (f *folder, err error) {
	f = new(folder)
	if f.Folder, err = credfolder.Open(s.FS, s.Spec, m.Dir, kind); err != nil {
		return nil, err
	}
	if f.user, err = f.Settings(); err != nil {
		return nil, err
	}
	f.dataDir = cmp.Or(s.options.DataDir, f.user["data_dir"].Value)
	if f.dataDir == "" {
		// HashiCorp's packages make the first, and Debian's the second.
		if f.dataDir = "/opt/consul"; s.FS.Missing(f.dataDir) {
			f.dataDir = "/var/lib/consul"
		}
	}
	return f, nil
}

// drafts are the files before their content is known.
func (f *folder) drafts(m *membership, known string) ([]disk.File, error) {
	guess := *m
	if m.Mode == modeTicket && len(m.Pins) > 0 {
		guess.CA = " "
	}
	files, err := f.files(&guess, "", known)
	if m.Mode == modeAutoConfig {
		files = append(files, f.Secret(introFile, ""))
	}
	return files, err
}

// files puts the drop-in last, as it is what makes the agent use the rest.
func (f *folder) files(m *membership, dropIn, known string) ([]disk.File, error) {
	env := map[string]string{}
	var files []disk.File
	if m.CA != "" {
		env["CONSUL_CACERT"] = f.Path(credfolder.CAFile)
		files = append(files, f.CA(m.CA))
	}
	if m.Mode != modeAutoConfig { // there the agent alone is told its token
		env["CONSUL_HTTP_TOKEN_FILE"] = f.Path(credfolder.TokenFile)
		files = append(files, f.Secret(credfolder.TokenFile, m.Token+"\n"))
	}
	envFile, err := f.Env(env)
	files = slices.Concat([]disk.File{envFile}, files, []disk.File{f.Secret(credfolder.DropIn, dropIn)})
	return files, cmp.Or(err, f.CheckOurs(known, files))
}

// Files implements [join.Session].
func (s *session) Files(answer *journal.Grant) ([]disk.File, error) {
	m, err := decodeMembership(answer)
	if err != nil {
		return nil, err
	}
	out, err := s.folder(m)
	if err != nil {
		return nil, err
	}
	if len(s.options.Join) > 0 {
		m.Join = s.options.Join
	}
	dropIn, err := json.MarshalIndent(out.dropIn(m, s.hasTLSBlock()), "", "  ")
	if err != nil {
		return nil, err
	}
	files, err := out.files(m, string(dropIn)+"\n", answer.Details["out"])
	if err != nil {
		return nil, err
	}
	if answer.Details["out"], answer.Units = out.Dir, nil; out.Dir == defaultDir {
		answer.Units = []string{"consul.service"}
	}
	return files, nil
}

// installedToken reads the token that the agent and the CLI use, not the journal's copy.
func (f *folder) installedToken(m *membership) (secret.Value, error) {
	if m.Mode != modeAutoConfig {
		return f.Token()
	}
	_, token, err := f.persisted()
	if err == nil && token.Empty() {
		err = fault.New(fault.Local, "there is no token in %s", f.persistedPath()).Next(mintIntro, m.Node)
	}
	return token, err
}
