package deliver

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"regexp"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/quote"
	"github.com/tokenjoin/tokenjoin/internal/redact"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

// ErrOccupied is for a file that a token would have to overwrite.
var ErrOccupied = errors.New("holds something other than a one-time token")

var ticketShape = regexp.MustCompile(`^tj1\.[\w.=-]+$`)

// CloudConfig returns user-data that gives a token to the named join.
func CloudConfig(join string, token secret.Value) secret.Value {
	const form = "#cloud-config\n%s:\n  joins:\n    %s:\n      token: %s\n"
	return secret.New(fmt.Sprintf(form, config.BlockKey, quote.YAML(join), quote.YAML(token.Reveal())))
}

// file is a path at which a token is left.
type file struct {
	fs   *disk.FS
	path string
	log  *slog.Logger
}

func (f file) String() string { return f.path }

// write stores content that holds a token, and says so if that takes the file from other readers.
func (f file) write(content disk.File) error {
	before, missing := f.fs.Stat(f.path)
	_, err := f.fs.Write(content)
	if mode := before.Mode & 0o777; err == nil && missing == nil && mode&^content.Mode != 0 {
		f.log.Info(fmt.Sprintf("changed the mode of %s from %04o to %04o, since it now holds a token",
			f.path, mode, content.Mode))
	}
	return err
}

// tokenFile holds one token, which only its owner can read. It replaces an earlier token, and nothing else.
type tokenFile struct{ file }

// Check implements [operator.Destination].
func (f tokenFile) Check(context.Context) error {
	if err := writable(f.fs, disk.File{Path: f.path, Mode: 0o600}); err != nil {
		return err
	}
	return f.checkReplaceable()
}

func writable(fsys *disk.FS, file disk.File) error {
	release, err := fsys.Reserve(file)
	if err == nil {
		release()
	}
	return err
}

func (f tokenFile) checkReplaceable() error {
	data, err := f.fs.ReadIfPresent(f.path, config.MaxSize)
	if errors.Is(err, disk.ErrTooLarge) || err == nil && !replaceable(data) {
		return fault.New(fault.Usage, "%s %w", f.path, ErrOccupied).
			Next("give %s another name, or remove that file; if it is user-data, add %s",
				setting.File, setting.CloudConfig)
	}
	return err
}

// replaceable reports whether data is blank, or only a token such as a mint makes. A UUID or a Vault token is
// not: it may be somebody's only copy of a lasting credential.
func replaceable(data []byte) bool {
	text := strings.TrimSpace(paste.Text(data))
	if text == "" || ticketShape.MatchString(text) || redact.IsMark(text) {
		return true
	}
	var trust struct{ Fingerprint, Secret string }
	decoded, err := base64.StdEncoding.DecodeString(text)
	return err == nil && json.Unmarshal(decoded, &trust) == nil && trust.Fingerprint != "" && trust.Secret != ""
}

// Put implements [operator.Destination].
func (f tokenFile) Put(ctx context.Context, token secret.Value) error {
	return withLock(ctx, f.path, func() error {
		if err := f.checkReplaceable(); err != nil {
			return err
		}
		return f.write(disk.File{Path: f.path, Data: []byte(token.Reveal() + "\n"), Mode: 0o600})
	})
}

// Take implements [operator.Destination].
func (f tokenFile) Take(ctx context.Context, token secret.Value) error {
	if f.fs.Missing(f.path) {
		return nil
	}
	return withLock(ctx, f.path, func() error {
		data, err := f.fs.Read(f.path, config.MaxSize)
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, disk.ErrTooLarge):
			return nil
		case err != nil || strings.TrimSpace(string(data)) != token.Reveal():
			return err
		}
		return f.fs.Remove(f.path)
	})
}
