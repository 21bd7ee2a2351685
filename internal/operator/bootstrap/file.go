package bootstrap

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"filippo.io/age"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/retry"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

const (
	maxFile        = 1 << 20
	spareSuffix    = ".spare-"
	replacedSuffix = ".replaced-"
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

// stored is one of the store's files.
type stored struct {
	path string
	data []byte
}

func (f *File) String() string { return f.Path }

// Lock implements [Store]. A folder that cannot be written needs no lock, and its secret can still be used.
func (f *File) Lock(ctx context.Context) (func(), error) {
	for {
		unlock, err := f.FS.TryLock(filepath.Join(filepath.Dir(f.Path), "."+filepath.Base(f.Path)+".lock"))
		switch {
		case errors.Is(err, syscall.EROFS), errors.Is(err, fs.ErrPermission):
			return func() {}, nil
		case !errors.Is(err, disk.ErrLocked):
			return unlock, err
		case !retry.Sleep(ctx, 20*time.Millisecond):
			return nil, fault.New(fault.Unreachable, "another run is still using %s", f.Path).Next("run again")
		}
	}
}

// Load implements [Store].
func (f *File) Load(context.Context) (Held, error) {
	main, spares, err := f.read()
	if err != nil {
		return Held{}, err
	}
	return f.open(main, spares)
}

// read includes a spare that was never renamed into place, since it may be the only copy of an answer.
func (f *File) read() (main stored, spares []stored, err error) {
	main.path = f.Path
	if main.data, err = f.FS.ReadIfPresent(f.Path, maxFile); err != nil {
		return main, nil, err
	}
	dir, prefix := filepath.Dir(f.Path), filepath.Base(f.Path)+spareSuffix
	names, err := f.FS.List(dir)
	if err != nil {
		return main, nil, err
	}
	for _, name := range names {
		if strings.HasPrefix(name, prefix) || strings.HasPrefix(name, "."+prefix) {
			spare := stored{path: filepath.Join(dir, name)}
			if spare.data, err = f.FS.ReadIfPresent(spare.path, maxFile); err != nil {
				return main, nil, err
			}
			spares = append(spares, spare)
		}
	}
	return main, spares, nil
}

func (f *File) open(main stored, spares []stored) (held Held, err error) {
	if len(f.Recipients) > 0 && len(main.data) > 0 && readers(main.data) == 0 {
		return held, fault.New(fault.Usage, "%s is not an age file", f.Path).
			Next("choose another path; if it holds the secret, give it to %s too", setting.SecretFile)
	}
	if len(f.Recipients) > 0 && len(f.Identities) == 0 {
		held = f.written
		held.Sealed = &Unread{
			Secret: len(main.data) > 0,
			Spares: slices.ContainsFunc(spares, func(s stored) bool { return len(s.data) > 0 }),
		}
		return held, nil
	}
	if held.Secret, err = f.decode(main); err != nil {
		return held, err
	}
	if held.Secret.Empty() && strings.TrimSpace(paste.Text(main.data)) != "" {
		return held, fault.New(fault.Usage, "%s holds text, and no secret", f.Path).
			Next("choose another path, or empty that file")
	}
	for _, spare := range spares {
		value, err := f.decode(spare)
		if err == nil && value.IsUUID() {
			held.add(value)
		} else if finished := strings.HasPrefix(spare.path, f.Path); err != nil && finished {
			return held, err
		}
	}
	return held, nil
}

func (f *File) decode(file stored) (secret.Value, error) {
	if len(file.data) == 0 || len(f.Recipients) == 0 {
		return secret.New(paste.Token(string(file.data))), nil
	}
	plain, ok := decrypt(file.data, f.Identities...)
	if !ok {
		return secret.Value{}, fault.New(fault.Usage, "cannot decrypt %s", file.path).
			Next("check that %s is for one of its recipients", setting.AgeIdentity)
	}
	if text := paste.Token(string(plain)); text != "" {
		return secret.New(text), nil
	}
	return secret.Value{}, NotUUID(file.path)
}

func (f *File) encode(value secret.Value) ([]byte, error) {
	data := []byte(value.Reveal() + "\n")
	if len(f.Recipients) == 0 {
		return data, nil
	}
	return encrypt(data, f.Recipients)
}

// Update implements [Store]. It adds before it removes, so that a crash loses nothing.
func (f *File) Update(_ context.Context, change func(*Held)) error {
	main, spares, err := f.read()
	if err != nil {
		return err
	}
	before, err := f.open(main, spares)
	if err != nil {
		return err
	}
	after, _ := before.With(change)
	for _, spare := range after.Spares {
		if !slices.ContainsFunc(before.Spares, spare.Equal) {
			data, err := f.encode(spare)
			if err != nil {
				return err
			}
			if err := f.write(f.Path+spareSuffix+tag(spare), data); err != nil {
				return err
			}
		}
	}
	if !after.Secret.Equal(before.Secret) {
		err = f.replace(main, spares, after.Secret)
	} else if len(main.data) > 0 {
		err = f.FS.Sync(f.Path) // its writer, a killed run or some other program, may not have
	}
	if err != nil {
		return err
	}
	f.written = after
	spent, _ := before.With(func(h *Held) { h.add(after.Secret); h.drop(after.Spares...) })
	for _, spare := range spares {
		if len(spare.data) == 0 || slices.ContainsFunc(spent.Spares, spare.holds) {
			if err := f.FS.Remove(spare.path); err != nil {
				return err
			}
		}
	}
	return nil
}

// replace sets the old secret aside, since it may be some other cluster's. It takes over a spare's own bytes
// where it can, since the run that wrote them may have known recipients that this one does not.
func (f *File) replace(old stored, spares []stored, value secret.Value) error {
	data, err := f.encode(value)
	if err != nil {
		return err
	}
	for _, spare := range spares {
		if spare.holds(value) && f.whole(spare) && readers(spare.data) >= readers(data) {
			data = spare.data
		}
	}
	if readers(data) < readers(old.data) {
		const kept = "the cluster's token is in %s, and was not put in place of %s, which has more recipients"
		return fault.New(fault.Pending, kept, f.Path+spareSuffix+tag(value), f.Path).
			Next("run again with %s, and an %s for each of the %d",
				setting.AgeIdentity, setting.AgeRecipient, readers(old.data))
	}
	if len(bytes.TrimSpace(old.data)) > 0 {
		if err := f.write(f.Path+replacedSuffix+tag(secret.New(string(old.data))), old.data); err != nil {
			return err
		}
	}
	return f.write(f.Path, data)
}

// whole reports whether a spare is known not to have been cut short.
func (f *File) whole(spare stored) bool {
	value, err := f.decode(spare)
	return strings.HasPrefix(spare.path, f.Path) || err == nil && value.IsUUID()
}

func (f *File) write(path string, data []byte) error {
	_, err := f.FS.Write(disk.File{Path: path, Data: data, Mode: 0o600, DirMode: 0o700})
	return err
}

func (s stored) holds(value secret.Value) bool {
	return strings.Contains(filepath.Base(s.path), spareSuffix+tag(value))
}

// tag names a secret's file, so that a run can find it without reading it.
func tag(value secret.Value) string { return strings.TrimPrefix(value.Digest(), "sha256:")[:12] }
