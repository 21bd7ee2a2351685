// Package cloudconfig finds tokens and config in cloud-init's copies of user-data, and redacts spent tokens
// in all that cloud-init keeps.
package cloudconfig

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/stream"
	"github.com/tokenjoin/tokenjoin/internal/userdata"
)

// Kind is this source's name.
const Kind = "cloud-config"

// cloud-init's folders.
const (
	libDir = "/var/lib/cloud"
	runDir = "/run/cloud-init"
)

// Source reads user-data. A key is a file's path, and then "#NAME" for one join's token in it.
type Source struct {
	fs      *disk.FS
	root    string
	given   []string
	streams *stream.Reader

	mu sync.Mutex
	// barren are the files that hold nothing like a token, as they were when that was found.
	barren    map[string]stamp
	bookmarks map[string]*bookmark
}

// New returns a source for the machine whose files are under root. It also reads the given files.
func New(fs *disk.FS, root string, stdin io.Reader, given ...string) *Source {
	return &Source{fs: fs, root: root, given: given, streams: stream.NewReader(stdin, "user-data", userdata.MaxSize),
		barren: map[string]stamp{}, bookmarks: map[string]*bookmark{}}
}

// Declare tells the engine what the source can do.
func (s *Source) Declare() source.Source {
	return source.Source{
		Kind: Kind, CheckKey: s.CheckKey, Read: s.Read, Erase: s.Erase,
		Search: s.Search, Places: s.Places, IsStream: s.IsStream, Cached: s.Cached, Conceal: s.Conceal,
		Remember: s.Remember,
	}
}

// CheckKey implements [source.Source].
func (*Source) CheckKey(key string) error {
	if !filepath.IsAbs(key) {
		return errors.New("cloud-config must be an absolute path")
	}
	return nil
}

// Places implements [source.Source].
func (s *Source) Places(key, name string) []string {
	if _, named := s.split(key); named != "" {
		return []string{key}
	}
	return []string{key + "#" + name}
}

// split parts a key into a path and the name of a join, which is empty for the file as a whole.
func (s *Source) split(key string) (path, name string) {
	i := strings.LastIndexByte(key, '#')
	if i < 0 || config.CheckName(key[i+1:]) != nil || exists(key) {
		return key, ""
	}
	return key[:i], key[i+1:]
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (s *Source) path(parts ...string) string { return filepath.Join(s.root, filepath.Join(parts...)) }

// Search implements [source.Source].
func (s *Source) Search(ctx context.Context) (source.Findings, error) {
	var found source.Findings
	var searched []string
	if exists(s.path(libDir)) {
		searched = append(searched, "cloud-init's user-data")
		var err error
		if found, err = s.searchCloudInit(ctx); err != nil {
			return source.Findings{}, err
		}
	}
	configs, offers := len(found.Configs), len(found.Offers)
	for _, path := range s.given {
		content, err := s.read(ctx, path)
		if errors.Is(err, fs.ErrNotExist) {
			err = fault.New(fault.Usage, "%w", err).Next("check the path given to --user-data")
		}
		// A stream is handed over by a program, whoever the user-data in it is for.
		if errors.Is(err, userdata.ErrForeign) && stream.Is(path) {
			found.Ignored = append(found.Ignored, err.Error())
		} else if err != nil {
			return source.Findings{}, err
		}
		// The files given before this one stand to it as vendor-data does.
		if len(content.Disabled) > 0 {
			found.Configs, found.Offers = found.Configs[:configs], found.Offers[:offers]
		}
		add(&found, path, content)
		found.Ignored = slices.Concat(found.Ignored, content.Unfetched, content.Unrendered)
		searched = append(searched, origin(path))
	}
	found.Searched = strings.Join(searched, " or ")
	return found, nil
}

func add(found *source.Findings, path string, content userdata.Found) {
	found.Configs = append(found.Configs, content.Configs...)
	found.Ignored = append(found.Ignored, content.Ignored...)
	for _, name := range content.Held {
		found.Offers = append(found.Offers, source.Offer{Join: name, Key: path + "#" + name, Err: content.Undecided})
	}
	for _, token := range content.Tokens {
		found.Offers = append(found.Offers,
			source.Offer{Join: token.Join, Key: path + "#" + token.Join, Text: token.Text})
	}
}

// Read implements [source.Source].
func (s *Source) Read(ctx context.Context, key string) (secret.Value, error) {
	path, name := s.split(key)
	if name == "" { // a cache, which supplies no token
		return secret.Value{}, nil
	}
	content, err := s.read(ctx, path)
	for _, token := range content.Tokens {
		if token.Join == name {
			return token.Text, nil
		}
	}
	switch {
	case slices.Contains(content.Held, name):
		err = content.Undecided
	case errors.Is(err, fs.ErrNotExist):
		err = nil
	case errors.Is(err, disk.ErrNotRegular):
		err = fault.New(fault.Usage, "%w", err).Next("give the path of a file that holds user-data")
	}
	return secret.Value{}, err
}

func (s *Source) read(ctx context.Context, path string) (userdata.Found, error) {
	return s.readWith(ctx, path, userdata.Options{})
}

func (s *Source) readWith(ctx context.Context, path string, options userdata.Options) (userdata.Found, error) {
	var data []byte
	var err error
	if stream.Is(path) {
		data, err = s.streams.Read(ctx, path)
	} else if _, err = os.Stat(path); err == nil { // which is the quicker way to learn that there is none
		data, err = s.fs.Read(path, userdata.MaxSize)
	}
	if errors.Is(err, disk.ErrTooLarge) {
		err = userdata.TooLarge(path)
	}
	if err != nil {
		return userdata.Found{}, err
	}
	options.LaunchIndex = func() string {
		index, _ := s.launchIndex()
		return index
	}
	return options.Read(origin(path), data)
}

// IsStream implements [source.Source].
func (s *Source) IsStream(key string) bool {
	path, _ := s.split(key)
	return stream.Is(path)
}

func origin(path string) string {
	if path == stream.Stdin {
		return "the user-data on stdin"
	}
	return path
}
