// Package setup turns an operator's choices into the server and the store of a bootstrap.
package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"filippo.io/age"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator/bootstrap"
	"github.com/tokenjoin/tokenjoin/internal/operator/consul"
	"github.com/tokenjoin/tokenjoin/internal/operator/nomad"
	"github.com/tokenjoin/tokenjoin/internal/operator/vault"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/setting"
	"github.com/tokenjoin/tokenjoin/internal/stream"
)

// What is wrong with a [Place]. Their next steps are the command line's.
var (
	ErrPlace        = errors.New("the secret needs one place")
	ErrSecretAsPath = errors.New("that is a secret, where the name of a file belongs")
)

// Host is the machine that a bootstrap runs on.
type Host struct {
	// Endpoint says how to reach a server.
	Endpoint func(*hashi.Server) hashi.Endpoint
	FS       *disk.FS
	Stdin    io.Reader
	Log      *slog.Logger
}

// Kinds returns the kinds of cluster that can be bootstrapped.
func Kinds() []string { return []string{"consul", "nomad"} }

// Server finds a cluster of one of the [Kinds]. It makes no request.
func (h Host) Server(kind string) (bootstrap.Server, error) {
	if kind == "consul" {
		return consul.New(h.Endpoint(hashi.Consul), pinned.System(), h.Log)
	}
	return nomad.New(h.Endpoint(hashi.Nomad), pinned.System(), h.Log)
}

// Place says where the secret is kept. Beside another place, SecretFile supplies the secret instead.
type Place struct {
	SecretFile, VaultPath, AgeFile, AgeIdentity string
	AgeRecipients                               []string
}

// Store returns where the secret is kept, and the secret if one is supplied from elsewhere. It writes nothing.
func (h Host) Store(ctx context.Context, p Place) (store bootstrap.Store, supplied secret.Value, err error) {
	usesAge := len(p.AgeRecipients) > 0 || p.AgeIdentity != ""
	switch {
	case p.VaultPath != "" && p.AgeFile != "", usesAge != (p.AgeFile != ""), p.VaultPath+p.AgeFile+p.SecretFile == "":
		return nil, supplied, fault.New(fault.Usage, "%w: %s, %s with %s, or %s",
			ErrPlace, setting.VaultPath, setting.AgeFile, setting.AgeRecipient, setting.SecretFile).
			Next("see `tokenjoin bootstrap --help`")
	case secret.New(p.SecretFile).IsUUID(), secret.New(p.AgeFile).IsUUID():
		return nil, supplied, fault.New(fault.Usage, "%w", ErrSecretAsPath).Next("pipe it to `--secret-file -`")
	case p.VaultPath != "":
		o, err := vault.New(h.Endpoint(hashi.Vault), pinned.System(), h.Log)
		if err != nil {
			return nil, supplied, err
		}
		store = &vault.Store{Operator: o, Path: p.VaultPath}
	case p.AgeFile != "":
		if store, err = p.ageFile(h.FS); err != nil {
			return nil, supplied, err
		}
	case stream.Is(p.SecretFile):
		store = new(bootstrap.Nowhere)
	default:
		path, err := filepath.Abs(p.SecretFile)
		return &bootstrap.File{FS: h.FS, Path: path}, supplied, err
	}
	if p.SecretFile == "" {
		return store, supplied, nil
	}
	supplied, err = h.readSecret(ctx, p.SecretFile)
	return store, supplied, err
}

func (h Host) readSecret(ctx context.Context, path string) (_ secret.Value, err error) {
	const limit = 64 << 10
	var data []byte
	if stream.Is(path) {
		data, err = stream.NewReader(h.Stdin, "secret", limit).Read(ctx, path)
	} else {
		data, err = h.FS.ReadIfPresent(path, limit)
	}
	value := secret.New(paste.Token(string(data)))
	switch {
	case errors.Is(err, disk.ErrNotRegular), errors.Is(err, syscall.ENAMETOOLONG):
		err = fault.New(fault.Usage, "%w", err).Next("give the path of a file that holds the secret, or - for stdin")
	case errors.Is(err, disk.ErrTooLarge), err == nil && !value.IsUUID():
		err = bootstrap.NotUUID(setting.SecretFile)
	}
	return value, err
}

// ageFile quotes none of the library's errors, which may repeat a private key given in the wrong place.
func (p Place) ageFile(fs *disk.FS) (*bootstrap.File, error) {
	path, err := filepath.Abs(p.AgeFile)
	if err != nil {
		return nil, err
	}
	store := &bootstrap.File{FS: fs, Path: path}
	if len(p.AgeRecipients) > 0 {
		lines := strings.NewReader(strings.Join(p.AgeRecipients, "\n"))
		if store.Recipients, err = age.ParseRecipients(lines); err != nil {
			return nil, fault.New(fault.Usage, "%s is not an age public key", setting.AgeRecipient).
				Next("it starts with age1, and `age-keygen -y FILE` prints it")
		}
	}
	if p.AgeIdentity != "" {
		data, err := os.ReadFile(p.AgeIdentity)
		if err == nil {
			store.Identities, err = age.ParseIdentities(strings.NewReader(paste.Text(data)))
		}
		if err != nil {
			return nil, fault.New(fault.Usage, "%s is not a readable file of age keys", setting.AgeIdentity).
				Next("name the file that `age-keygen` wrote")
		}
	}
	for _, identity := range store.Identities {
		switch own := identity.(type) {
		case *age.X25519Identity:
			store.Recipients = append(store.Recipients, own.Recipient())
		case *age.HybridIdentity:
			store.Recipients = append(store.Recipients, own.Recipient())
		}
	}
	// The store counts recipients, to be sure that it drops none.
	seen := map[string]bool{}
	store.Recipients = slices.DeleteFunc(store.Recipients, func(r age.Recipient) bool {
		key := fmt.Sprint(r)
		again := seen[key]
		seen[key] = true
		return again
	})
	return store, nil
}
