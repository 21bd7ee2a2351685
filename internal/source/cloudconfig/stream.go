package cloudconfig

import (
	"context"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/userdata"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

func origin(path string) string {
	if path == Stdin {
		return "the user-data on stdin"
	}
	return path
}

// IsStream implements [join.Streamer].
func (s *Source) IsStream(key string) bool {
	path, _ := s.split(key)
	return s.isStream(path)
}

func (*Source) isStream(path string) bool {
	if path == Stdin || path == "/dev/stdin" || strings.HasPrefix(path, "/dev/fd/") || strings.HasPrefix(path, "/proc/self/fd/") {
		return true
	}
	info, err := os.Stat(path)
	return err == nil && info.Mode().Type() == fs.ModeNamedPipe
}

func (s *Source) readStream(ctx context.Context, path string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if data, ok := s.streams[path]; ok {
		return data, nil
	}
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = s.drain(path)
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return nil, fault.New(fault.Local, "cannot read the user-data: %w", err).Next("pass it again")
		}
		s.streams[path] = data
		return data, nil
	case <-ctx.Done():
		return nil, fault.New(fault.Usage, "%s did not end in time", origin(path)).Next("pipe the user-data in, then close the pipe")
	}
}

func (s *Source) drain(path string) ([]byte, error) {
	in := s.stdin
	if path != Stdin {
		f, err := os.Open(path) //nolint:gosec // The user named it, and it is only read.
		if err != nil {
			return nil, err
		}
		defer f.Close()
		in = f
	}
	return io.ReadAll(io.LimitReader(in, userdata.MaxSize+1))
}
