// Package credfolder is a folder in which a join keeps files beside the user's own, and never over them.
package credfolder

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/render"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// ErrNotOurs means that a file is in the way which this join did not write.
var ErrNotOurs = errors.New("exists, and this join did not write it")

// The files that every such folder has. An agent loads only what ends in .json or .hcl.
const (
	EnvFile   = "tokenjoin.env"
	CAFile    = "tokenjoin-ca.pem"
	TokenFile = "tokenjoin.token"
	DataFile  = "tokenjoin.data"
	DropIn    = "tokenjoin.json"
)

// Default is the folder for a join that configures no agent.
func Default(name string) string { return filepath.Join(config.Dir, "credentials", name) }

// Folder is one join's view of a folder.
type Folder struct {
	FS    *disk.FS
	Dir   string
	Owner *disk.Owner
	// Unused marks the usual names that this join does not write, so that a file of that name is the user's.
	Unused map[string]bool
	join   string
}

// Open resolves the owner, who is usual if the join names none and the machine has such a user.
func Open(fs *disk.FS, spec config.Join, dir, usual string) (*Folder, error) {
	f := &Folder{FS: fs, Dir: dir, join: spec.Name}
	if spec.Out != "" {
		f.Dir = spec.Out
	}
	if spec.Owner == "" && (usual == "" || os.Geteuid() != 0) {
		return f, nil
	}
	account, err := machine.LookupAccount(cmp.Or(spec.Owner, usual))
	if err == nil {
		f.Owner = &account.Owner
	} else if spec.Owner != "" {
		return nil, err
	}
	return f, nil
}

// Path returns where a file of the folder is.
func (f *Folder) Path(name string) string { return filepath.Join(f.Dir, name) }

// Secret returns a file that only the owner may read.
func (f *Folder) Secret(name, data string) disk.File {
	return disk.File{Path: f.Path(name), Data: []byte(data), Mode: 0o600, Owner: f.Owner}
}

// CA returns the file for a PEM bundle.
func (f *Folder) CA(bundle string) disk.File {
	file := f.Secret(CAFile, bundle)
	file.Mode = 0o644
	return file
}

// Env returns the environment file, without the variables that are empty. It must be written before the
// others: its first line lets a machine that has lost its journal know its own files.
func (f *Folder) Env(variables map[string]string) (disk.File, error) {
	maps.DeleteFunc(variables, func(_, value string) bool { return value == "" })
	text, err := render.Environment(variables)
	return f.Secret(EnvFile, f.mark()+text), err
}

func (f *Folder) mark() string {
	return fmt.Sprintf("# Written by tokenjoin for the join %s, with the other tokenjoin* files here.\n", f.join)
}

func (f *Folder) marked() bool {
	env, _ := f.FS.Read(f.Path(EnvFile), config.MaxSize)
	return strings.HasPrefix(string(env), f.mark())
}

// Clear removes paths, and the join's other files: an install that was cut short has written some that the
// journal does not list. The environment file goes last, as it is what marks them. What inUse accepts stays.
func (f *Folder) Clear(inUse func(path string) bool, paths ...string) (removed []string, err error) {
	paths = slices.Clone(paths)
	if f.marked() {
		paths = slices.DeleteFunc(paths, func(path string) bool { return path == f.Path(EnvFile) })
		for _, name := range []string{DropIn, TokenFile, DataFile, CAFile, EnvFile} {
			if !f.Unused[name] {
				paths = append(paths, f.Path(name))
			}
		}
	}
	return f.FS.RemoveAll(slices.DeleteFunc(paths, inUse)...)
}

// CheckOurs fails if one of files would replace what is not this join's. known is the folder in which the
// journal has the join's files, if any.
func (f *Folder) CheckOurs(known string, files []disk.File) error {
	if known == f.Dir || f.marked() {
		return nil
	}
	for _, file := range files {
		if info, err := f.FS.Stat(file.Path); err == nil && info.Regular() {
			return fault.New(fault.Local, "%s %w", file.Path, ErrNotOurs).
				Next("move it away, or choose another folder with `out`")
		}
	}
	return nil
}

// Verify tries the token that clients use, which may be another than granted, the journal's copy.
func (f *Folder) Verify(granted string, try func(token secret.Value) error) error {
	data, err := f.FS.ReadIfPresent(f.Path(TokenFile), config.MaxSize)
	if err != nil {
		return err
	}
	switch token := paste.Token(string(data)); {
	case token == granted:
		return try(secret.New(token))
	case token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		err = fault.New(fault.Local, "there is no token in %s", f.Path(TokenFile)).
			Next("run `tokenjoin renew` to restore it")
	default:
		err = try(secret.New(token))
	}
	return target.Altered(err, f.Path(TokenFile))
}
