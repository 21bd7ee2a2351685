// Package file finds tokens in files and on standard input.
package file

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/guest/sources/cloudconfig"
	"github.com/tokenjoin/tokenjoin/internal/quote"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/stream"
)

// Kind is this source's name.
const Kind = "file"

// Stdin is the key for standard input.
const Stdin = stream.Stdin

// Source reads `token` and `NAME.token` in some folders, and any file that is named.
type Source struct {
	fs      *disk.FS
	dirs    []string
	streams *stream.Reader
}

// New returns a source that searches dirs.
func New(fs *disk.FS, stdin io.Reader, dirs ...string) *Source {
	return &Source{fs: fs, dirs: dirs, streams: stream.NewReader(stdin, "token", source.MaxToken)}
}

// Declare tells the engine what the source can do.
func (s *Source) Declare() source.Source {
	return source.Source{
		Kind: Kind, CheckKey: s.CheckKey, Read: s.Read, Erase: s.Erase,
		Search: s.Search, IsStream: s.IsStream,
	}
}

// CheckKey implements [source.Source].
func (*Source) CheckKey(path string) error {
	if !filepath.IsAbs(path) {
		return errors.New("file must be an absolute path")
	}
	return nil
}

// Search implements [source.Source].
func (s *Source) Search(ctx context.Context) (source.Findings, error) {
	var found source.Findings
	var patterns []string
	for _, dir := range s.dirs {
		patterns = append(patterns, filepath.Join(dir, "[NAME.]token"))
		names, err := s.fs.List(dir)
		// They are root's, and a user may have a token of their own.
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			return found, err
		}
		found.Ignored = append(found.Ignored, s.nearMisses(dir, names)...)
		for _, name := range names {
			if joinName, ok := config.JoinOf(name, "", "."); ok {
				path := filepath.Join(dir, name)
				text, err := s.Read(ctx, path)
				found.Offers = append(found.Offers, source.Offer{Join: joinName, Key: path, Text: text, Err: err})
			}
		}
	}
	found.Searched = strings.Join(patterns, " or ")
	return found, nil
}

// IsStream implements [source.Source].
func (*Source) IsStream(path string) bool { return stream.Is(path) }

// Read implements [source.Source].
func (s *Source) Read(ctx context.Context, path string) (secret.Value, error) {
	if stream.Is(path) {
		data, err := s.streams.Read(ctx, path)
		return secret.New(string(data)), err
	}
	data, err := s.fs.ReadIfPresent(path, source.MaxToken)
	switch {
	case errors.Is(err, disk.ErrTooLarge):
		err = source.TooLarge()
	case errors.Is(err, disk.ErrNotRegular), errors.Is(err, syscall.ENAMETOOLONG):
		err = fault.New(fault.Usage, "%w", err).Next("give the path of a file that holds the token, or - for stdin")
	}
	return secret.New(string(data)), err
}

// Erase implements [source.Source].
func (s *Source) Erase(ctx context.Context, e source.Erasure) error {
	if wrapped, err := cloudconfig.EraseWrapped(ctx, s.fs, e); wrapped {
		return err
	}
	data, err := s.fs.Read(e.Key, source.MaxToken)
	switch {
	case errors.Is(err, disk.ErrTooLarge), errors.Is(err, disk.ErrNotRegular), err == nil && !e.Spent(string(data)):
		return nil // something else has taken its place
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	err = s.fs.Remove(e.Key)
	if errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.EBUSY) {
		return &source.ReadOnlyError{
			Reason:  "the file is mounted from elsewhere or read-only; remove it where it is writable",
			Command: quote.Shell("rm", e.Key),
		}
	}
	return err
}
