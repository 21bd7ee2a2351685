package deliver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator/deliver/edit"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

// userData is a cloud-config, in which the token goes under the named join. The rest of the file stays as it is.
// While the token is in it, only its owner can read it.
type userData struct {
	file
	join string
	// original is the user's file, mode and all, to which Put added a token to get written.
	original *disk.File
	written  []byte
}

// read gives no data for a file that does not exist.
func (u *userData) read() (disk.File, error) {
	file := disk.File{Path: u.path}
	info, err := u.fs.Stat(u.path)
	if errors.Is(err, fs.ErrNotExist) {
		return file, nil
	} else if err != nil {
		return file, err
	}
	file.Mode, file.Owner = info.Mode&0o777, &info.Owner
	if file.Data, err = u.fs.ReadIfPresent(u.path, config.MaxSize); errors.Is(err, disk.ErrTooLarge) {
		err = fault.New(fault.Usage, "%w: %w", edit.ErrUnmergeable, err).Next("give %s another name", setting.File)
	}
	return file, err
}

// merge returns the file with the token in it, and the user's file if the token is a mere addition to that.
func (u *userData) merge(token secret.Value) (merged disk.File, original *disk.File, err error) {
	old, err := u.read()
	if err != nil {
		return merged, nil, err
	}
	merged = disk.File{Path: u.path, Mode: 0o600, Owner: old.Owner}
	if replaceable(old.Data) {
		merged.Data = []byte(CloudConfig(u.join, token).Reveal())
		return merged, nil, nil
	}
	text, replaced, err := edit.Put(string(old.Data), u.join, token.Reveal())
	if err != nil {
		return merged, nil, fmt.Errorf("%s: %w", u.path, err)
	}
	if merged.Data = []byte(text); !replaced {
		original = &old
	}
	return merged, original, nil
}

// Check implements [operator.Destination].
func (u *userData) Check(context.Context) error {
	merged, _, err := u.merge(secret.NewUUID())
	if err != nil {
		return err
	}
	return writable(u.fs, merged)
}

// Put implements [operator.Destination].
func (u *userData) Put(ctx context.Context, token secret.Value) error {
	return withLock(ctx, u.path, func() error {
		merged, original, err := u.merge(token)
		if err != nil {
			return err
		}
		u.original, u.written = original, merged.Data
		return u.write(merged)
	})
}

// Take implements [operator.Destination].
func (u *userData) Take(ctx context.Context, token secret.Value) error {
	if u.fs.Missing(u.path) {
		return nil
	}
	return withLock(ctx, u.path, func() error {
		file, err := u.read()
		if err != nil || !bytes.Contains(file.Data, []byte(token.Reveal())) {
			return err
		}
		rest, err := edit.Take(string(file.Data), u.join, token.Reveal())
		switch {
		case err != nil:
			return fault.New(fault.Local, "%w", err).Next("remove the token from %s by hand", u.path)
		case u.original != nil && bytes.Equal(file.Data, u.written):
			file = *u.original
		case rest == edit.Header:
			return u.fs.Remove(u.path)
		default:
			file.Data = []byte(rest)
		}
		_, err = u.fs.Write(file)
		return err
	})
}
