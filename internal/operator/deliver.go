package operator

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/quote"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// CloudConfig returns user-data that gives a token to the named join.
func CloudConfig(join string, token secret.Value) secret.Value {
	return secret.New(fmt.Sprintf("#cloud-config\n%s:\n  joins:\n    %s:\n      token: %s\n", config.BlockKey, quote.YAML(join), quote.YAML(token.Reveal())))
}

// UserDataFile is the cloud-config at path, in which the token goes under the named join.
func UserDataFile(fs *disk.FS, path, join string) Destination {
	return File{FS: fs, Path: path, Content: func(token secret.Value) secret.Value { return CloudConfig(join, token) }}
}

// File is a [Destination] that only its owner can read.
type File struct {
	FS   *disk.FS
	Path string
	// Content returns what the file holds for a token.
	Content func(token secret.Value) secret.Value
}

func (f File) String() string { return f.Path }

// Check implements [Destination].
func (f File) Check(context.Context) error {
	release, err := f.FS.Reserve(disk.File{Path: f.Path, Mode: 0o600})
	if err == nil {
		release()
	}
	return err
}

// Put implements [Destination].
func (f File) Put(_ context.Context, token secret.Value) error {
	_, err := f.FS.Write(disk.File{Path: f.Path, Data: []byte(f.Content(token).Reveal()), Mode: 0o600, DirMode: 0o700})
	return err
}

// Take implements [Destination].
func (f File) Take(_ context.Context, token secret.Value) error {
	data, err := f.FS.Read(f.Path, config.MaxSize)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, disk.ErrTooLarge):
		return nil
	case err != nil || strings.TrimSpace(string(data)) != strings.TrimSpace(f.Content(token).Reveal()):
		return err
	}
	return f.FS.Remove(f.Path)
}
