// Package stream reads stdin and pipes, which give their content once, for callers that look more than once.
package stream

import (
	"context"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// Is reports whether path keeps nothing once it is read.
func Is(path string) bool {
	if path == Stdin || path == "/dev/stdin" || strings.HasPrefix(path, "/dev/fd/") ||
		strings.HasPrefix(path, "/proc/self/fd/") {
		return true
	}
	info, err := os.Stat(path)
	return err == nil && info.Mode().Type() == fs.ModeNamedPipe
}

// Reader remembers what each stream held.
type Reader struct {
	stdin io.Reader
	what  string
	limit int64

	mu   sync.Mutex
	held map[string][]byte
}

// NewReader returns a reader that stops one byte past limit. what names the content in errors.
func NewReader(stdin io.Reader, what string, limit int64) *Reader {
	return &Reader{stdin: stdin, what: what, limit: limit, held: map[string][]byte{}}
}

// Read waits for the end of the stream at path, or of ctx.
func (r *Reader) Read(ctx context.Context, path string) ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if data, ok := r.held[path]; ok {
		return data, nil
	}
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = r.drain(path)
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return nil, fault.New(fault.Local, "cannot read the %s: %w", r.what, err).Next("pass it again")
		}
		r.held[path] = data
		return data, nil
	case <-ctx.Done():
		return nil, fault.New(fault.Usage, "the %s did not end in time", r.what).Next("pipe it in, then close the pipe")
	}
}

func (r *Reader) drain(path string) ([]byte, error) {
	in := r.stdin
	if path != Stdin {
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		in = f
	}
	return io.ReadAll(io.LimitReader(in, r.limit+1))
}
