package operator

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/quote"
	"github.com/tokenjoin/tokenjoin/internal/redact"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// ErrOccupied is for a file that a token would have to overwrite.
var ErrOccupied = errors.New("holds something other than a one-time token")

var ticketShape = regexp.MustCompile(`^tj1\.[\w.=-]+$`)

// CloudConfig returns user-data that gives a token to the named join.
func CloudConfig(join string, token secret.Value) secret.Value {
	return secret.New(fmt.Sprintf("#cloud-config\n%s:\n  joins:\n    %s:\n      token: %s\n", config.BlockKey, quote.YAML(join), quote.YAML(token.Reveal())))
}

// File is a [Destination] that only its owner can read. It replaces an earlier token, and nothing else.
type File struct {
	FS   *disk.FS
	Path string
	// Content returns what the file holds for a token.
	Content func(token secret.Value) secret.Value
}

func (f File) String() string { return f.Path }

// Check implements [Destination].
func (f File) Check(context.Context) error {
	if err := writable(f.FS, disk.File{Path: f.Path, Mode: 0o600}); err != nil {
		return err
	}
	return f.vacant()
}

func writable(fsys *disk.FS, file disk.File) error {
	release, err := fsys.Reserve(file)
	if err == nil {
		release()
	}
	return err
}

func (f File) vacant() error {
	data, err := f.FS.ReadIfPresent(f.Path, config.MaxSize)
	if errors.Is(err, disk.ErrTooLarge) || err == nil && !disposable(data) {
		return fault.New(fault.Usage, "%s %w", f.Path, ErrOccupied).
			Next("give --file another name, or remove that file; if it is user-data, add --cloud-config")
	}
	return err
}

// disposable reports whether data is blank, or only a token such as a mint makes. A UUID or a Vault token is
// not: it may be somebody's only copy of a lasting credential.
func disposable(data []byte) bool {
	text := strings.TrimSpace(paste.Text(data))
	if text == "" || ticketShape.MatchString(text) || redact.IsMark(text) {
		return true
	}
	var trust struct{ Fingerprint, Secret string }
	decoded, err := base64.StdEncoding.DecodeString(text)
	return err == nil && json.Unmarshal(decoded, &trust) == nil && trust.Fingerprint != "" && trust.Secret != ""
}

// Put implements [Destination].
func (f File) Put(ctx context.Context, token secret.Value) error {
	return inTurn(ctx, f.Path, func() error {
		if err := f.vacant(); err != nil {
			return err
		}
		_, err := f.FS.Write(disk.File{Path: f.Path, Data: []byte(f.Content(token).Reveal()), Mode: 0o600})
		return err
	})
}

// Take implements [Destination].
func (f File) Take(ctx context.Context, token secret.Value) error {
	if f.FS.Missing(f.Path) {
		return nil
	}
	return inTurn(ctx, f.Path, func() error {
		data, err := f.FS.Read(f.Path, config.MaxSize)
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, disk.ErrTooLarge):
			return nil
		case err != nil || strings.TrimSpace(string(data)) != strings.TrimSpace(f.Content(token).Reveal()):
			return err
		}
		return f.FS.Remove(f.Path)
	})
}
