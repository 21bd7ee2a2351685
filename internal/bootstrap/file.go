package bootstrap

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"filippo.io/age"
	"filippo.io/age/armor"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/retry"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

const (
	maxFile     = 1 << 20
	spareSuffix = ".spare-"
)

// File keeps the secret in a file, and each spare in a file beside it. With Recipients they are encrypted.
type File struct {
	FS         *disk.FS
	Path       string
	Recipients []age.Recipient
	Identities []age.Identity

	// written is all that a sealed file can show.
	written Held
}

func (f *File) String() string { return f.Path }

func (f *File) sealed() bool { return len(f.Recipients) > 0 && len(f.Identities) == 0 }

// Load implements [Store].
func (f *File) Load(context.Context) (Held, error) {
	names, err := f.FS.List(filepath.Dir(f.Path))
	if err != nil {
		return Held{}, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, filepath.Base(f.Path)+spareSuffix) })
	if f.sealed() {
		held := Held{Secret: f.written.Secret, Spares: slices.Clone(f.written.Spares)}
		held.Sealed, held.HasSecret, held.HasSpares = true, !f.FS.Missing(f.Path), len(names) > 0
		return held, nil
	}
	var held Held
	if held.Secret, err = f.read(f.Path); err != nil {
		return held, err
	}
	for _, name := range names {
		spare, err := f.read(filepath.Join(filepath.Dir(f.Path), name))
		if err != nil {
			return held, err
		} else if !spare.Empty() {
			held.Spares = append(held.Spares, spare)
		}
	}
	return held, nil
}

func (f *File) read(path string) (secret.Value, error) {
	data, err := f.FS.ReadIfPresent(path, maxFile)
	if err != nil || len(data) == 0 || len(f.Recipients) == 0 {
		return secret.New(paste.Token(string(data))), err
	}
	var in io.Reader = bytes.NewReader(data)
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte(armor.Header)) {
		in = armor.NewReader(in)
	}
	if in, err = age.Decrypt(in, f.Identities...); err == nil {
		data, err = io.ReadAll(in)
	}
	if err != nil { // not quoted: the library's message may hold the start of a file that is not encrypted
		return secret.Value{}, fault.New(fault.Usage, "cannot decrypt %s", path).Next("check that it is an age file, and that --age-identity is for its recipient")
	}
	return secret.New(paste.Token(string(data))), nil
}

func (f *File) write(path string, value secret.Value) error {
	data := []byte(value.Reveal() + "\n")
	if len(f.Recipients) > 0 {
		var out bytes.Buffer
		armored := armor.NewWriter(&out)
		w, err := age.Encrypt(armored, f.Recipients...)
		if err != nil {
			return fault.New(fault.Usage, "cannot encrypt: %w", err).Next("check --age-recipient")
		}
		if _, err := w.Write(data); err != nil || errors.Join(w.Close(), armored.Close()) != nil {
			return errors.New("cannot encrypt the secret")
		}
		data = out.Bytes()
	}
	_, err := f.FS.Write(disk.File{Path: path, Data: data, Mode: 0o600, DirMode: 0o700})
	return err
}

func (f *File) spare(value secret.Value) string {
	return f.Path + spareSuffix + strings.TrimPrefix(value.Digest(), "sha256:")[:12]
}

// Update implements [Store]. It adds before it removes, so that a crash loses nothing. A file that needs no
// change is not locked, and may be on a read-only disk.
func (f *File) Update(ctx context.Context, change func(*Held)) error {
	before, after, err := f.try(ctx, change)
	if err != nil || after.Equal(before) {
		return cmp.Or(err, f.sync())
	}
	unlock, err := f.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if before, after, err = f.try(ctx, change); err != nil {
		return err
	}
	if !after.Secret.Equal(before.Secret) {
		if err := f.write(f.Path, after.Secret); err != nil {
			return err
		}
	}
	for _, spare := range after.Spares {
		if !slices.ContainsFunc(before.Spares, spare.Equal) {
			if err := f.write(f.spare(spare), spare); err != nil {
				return err
			}
		}
	}
	f.written = after
	for _, spare := range before.Spares {
		if !slices.ContainsFunc(after.Spares, spare.Equal) {
			if err := f.FS.Remove(f.spare(spare)); err != nil {
				return err
			}
		}
	}
	return f.sync()
}

// sync covers a secret whose writer, a killed run or some other program, did not sync it.
func (f *File) sync() error {
	if f.FS.Missing(f.Path) {
		return nil
	}
	return f.FS.Sync(f.Path)
}

func (f *File) try(ctx context.Context, change func(*Held)) (before, after Held, err error) {
	if before, err = f.Load(ctx); err == nil {
		after = Held{Secret: before.Secret, Spares: slices.Clone(before.Spares)}
		change(&after)
	}
	return before, after, err
}

func (f *File) lock(ctx context.Context) (unlock func(), err error) {
	for {
		unlock, err = f.FS.TryLock(filepath.Join(filepath.Dir(f.Path), "."+filepath.Base(f.Path)+".lock"))
		if !errors.Is(err, disk.ErrLocked) || !retry.Sleep(ctx, 10*time.Millisecond) {
			return unlock, err
		}
	}
}

// Nowhere is the store of a secret that its supplier keeps.
type Nowhere struct{ held Held }

func (*Nowhere) String() string { return "stdin" }

// Load implements [Store].
func (n *Nowhere) Load(context.Context) (Held, error) { return n.held, nil }

// Update implements [Store].
func (n *Nowhere) Update(_ context.Context, change func(*Held)) error {
	after := Held{Secret: n.held.Secret, Spares: slices.Clone(n.held.Spares)}
	if change(&after); !n.held.Secret.Empty() && !after.Secret.Equal(n.held.Secret) {
		return fault.New(fault.Refused, "the server is too old to take a supplied secret, and the one that it chose had nowhere to be kept").
			Next("reset the bootstrap, and run again with a file or a Vault path")
	}
	n.held = after
	return nil
}
