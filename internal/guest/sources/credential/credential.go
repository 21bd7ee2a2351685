// Package credential finds tokens and config among systemd's credentials. It reads the stores and the firmware
// itself, so it also works outside a unit, and where systemd is too old to import them.
package credential

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/guest/sources/cloudconfig"
	"github.com/tokenjoin/tokenjoin/internal/quote"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

const kind = "credential"

const (
	prefix     = "tokenjoin."
	configName = prefix + "config"
	systemDir  = "/run/credentials/@system"
)

// Source is every store of credentials. A key is STORE/NAME, where STORE is a folder, smbios or fw_cfg.
type Source struct {
	fs      *disk.FS
	unitDir string
}

// New returns the source for a process that was given unitDir as $CREDENTIALS_DIRECTORY, which may be empty.
func New(fs *disk.FS, unitDir string) *Source {
	if !filepath.IsAbs(unitDir) {
		return &Source{fs: fs}
	}
	return &Source{fs: fs, unitDir: filepath.Clean(unitDir)}
}

// Declare tells the engine what the source can do.
func (s *Source) Declare() source.Source {
	return source.Source{
		Kind: kind, CheckKey: s.CheckKey, Read: s.Read, Erase: s.Erase,
		Search: s.Search, Places: s.Places,
	}
}

// CheckKey implements [source.Source].
func (*Source) CheckKey(name string) error {
	if name == "" || name == "." || name == ".." || len(name) > 255 || strings.ContainsAny(name, "/:\x00") {
		return errors.New("credential must be the name of a systemd credential, such as tokenjoin.token")
	}
	return nil
}

// all lists the key of every credential that this process may see. Those nearest to the unit come last, so
// that their config wins.
func (s *Source) all() ([]string, error) {
	keys := s.firmware()
	dirs := []string{"/etc/credstore", "/run/credstore", systemDir}
	if s.unitDir != "" && !slices.Contains(dirs, s.unitDir) {
		dirs = append(dirs, s.unitDir)
	}
	for _, dir := range dirs {
		names, err := s.fs.List(dir)
		// They are root's, and a user may have a token of their own.
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			return nil, err
		}
		for _, name := range names {
			keys = append(keys, filepath.Join(dir, name))
		}
	}
	return keys, nil
}

// Search implements [source.Source].
func (s *Source) Search(ctx context.Context) (source.Findings, error) {
	found := source.Findings{Searched: "the systemd credential tokenjoin.[NAME.]token"}
	keys, err := s.all()
	if err != nil {
		return found, err
	}
	for _, key := range keys {
		name := filepath.Base(key)
		joinName, isToken := config.JoinOf(name, prefix, ".")
		switch {
		case !config.Resembles(name):
		case isToken:
			text, err := s.Read(ctx, key)
			found.Offers = append(found.Offers, source.Offer{Join: joinName, Key: key, Text: text, Err: err})
		case name == configName:
			data, err := s.read(key, config.MaxSize)
			if errors.Is(err, disk.ErrTooLarge) {
				err = fault.New(fault.Usage, "%w: %w", config.ErrLimit, err).
					Next("check that it is the right credential")
			}
			if err != nil && !errors.Is(err, fs.ErrPermission) {
				return found, err
			}
			found.Configs = append(found.Configs, config.Document{Origin: kind + ":" + key, Data: data})
		default:
			found.Ignored = append(found.Ignored, "the credential "+key+
				": tokens go in tokenjoin.token or tokenjoin.NAME.token, and config in "+configName)
		}
	}
	found.Ignored = append(found.Ignored, s.encrypted(keys)...)
	return found, nil
}

// encrypted describes the credentials that systemd has not decrypted for this process.
func (s *Source) encrypted(readable []string) (ignored []string) {
	dirs := []string{"/etc/credstore.encrypted", "/run/credstore.encrypted", "/run/credentials/@encrypted"}
	for _, dir := range dirs {
		names, _ := s.fs.List(dir) // nothing is read from here, so a failure loses nothing
		for _, name := range names {
			decrypted := slices.ContainsFunc(readable, func(key string) bool { return filepath.Base(key) == name })
			if config.Resembles(name) && !decrypted {
				ignored = append(ignored, "the credential "+filepath.Join(dir, name)+
					": it is encrypted, so the unit needs LoadCredentialEncrypted=")
			}
		}
	}
	return ignored
}

// Places implements [source.Source]: a name stands for that credential in every store.
func (s *Source) Places(name, _ string) []string {
	keys, _ := s.all() // Search has reported it
	return slices.DeleteFunc(keys, func(key string) bool { return filepath.Base(key) != name })
}

// Read implements [source.Source].
func (s *Source) Read(_ context.Context, key string) (secret.Value, error) {
	data, err := s.read(key, source.MaxToken)
	switch {
	case errors.Is(err, disk.ErrTooLarge):
		err = source.TooLarge()
	case errors.Is(err, disk.ErrNotRegular):
		err = fault.New(fault.Usage, "%w", err).Next("make the credential a file that holds the token")
	}
	return secret.New(string(data)), err
}

func (s *Source) read(key string, limit int) ([]byte, error) {
	switch name := filepath.Base(key); filepath.Dir(key) {
	case smbios:
		return s.readSMBIOS(name)
	case fwCfg:
		return s.fs.ReadIfPresent(filepath.Join(fwCfgDir, name, "raw"), limit)
	}
	return s.fs.ReadIfPresent(key, limit)
}

// Erase implements [source.Source].
func (s *Source) Erase(ctx context.Context, e source.Erasure) error {
	text, err := s.Read(ctx, e.Key)
	switch {
	case fault.Is(err, fault.Usage), err == nil && !text.Empty() && !e.Spent(text.Reveal()):
		return nil // something else has taken its place
	case err != nil:
		return err
	case !filepath.IsAbs(e.Key) && text.Empty():
		return nil
	case !filepath.IsAbs(e.Key):
		return &source.ReadOnlyError{Reason: "the hypervisor sets it; take it out of the virtual machine's definition"}
	}
	if wrapped, err := cloudconfig.EraseWrapped(ctx, s.fs, e); wrapped {
		return err
	}
	err = s.fs.Remove(e.Key)
	if !errors.Is(err, syscall.EROFS) && !errors.Is(err, syscall.EBUSY) && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	switch dir := filepath.Dir(e.Key); {
	case text.Empty():
		return nil
	case dir == systemDir:
		return &source.ReadOnlyError{Reason: "systemd keeps it in memory until the machine stops; remove it where it " +
			"is passed to the machine"}
	case dir == s.unitDir, filepath.Dir(dir) == filepath.Dir(systemDir):
		return &source.ReadOnlyError{Reason: "systemd keeps it in memory until the unit stops; remove it where the " +
			"unit loads it from"}
	case errors.Is(err, fs.ErrPermission):
		return err
	}
	return &source.ReadOnlyError{
		Reason:  "the file is mounted from elsewhere or read-only; remove it where it is writable",
		Command: quote.Shell("rm", e.Key),
	}
}
