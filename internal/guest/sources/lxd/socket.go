package lxd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// DefaultSockets are where LXD and Incus serve their guests.
func DefaultSockets() []string { return []string{"/dev/lxd/sock", "/dev/incus/sock"} }

// errAbsent means that there is no guest socket, or none for this user: it answers root alone.
var errAbsent = errors.New("no guest socket")

var errTooLarge = errors.New("value too large")

const requestLimit = 10 * time.Second

// path returns the socket that this machine has, or "".
func (s *Source) path() string {
	for _, path := range s.sockets {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}

func (s *Source) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", s.path())
}

// get returns the body at path, which is empty if there is none.
func (s *Source) get(ctx context.Context, path string, limit int) ([]byte, error) {
	socket := s.path()
	if socket == "" {
		return nil, errAbsent
	}
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, (&url.URL{Scheme: "http", Host: "lxd", Path: path}).
		String(), nil)
	if err != nil {
		return nil, err
	}
	body, err := s.exchange(req, limit)
	if err == nil || errors.Is(err, errAbsent) || errors.Is(err, errTooLarge) {
		return body, err
	}
	return nil, fault.New(fault.Unreachable, "the guest socket %s does not answer: %w", socket, err).
		Next("check that the daemon is running on the host, then run again")
}

func (s *Source) exchange(req *http.Request, limit int) ([]byte, error) {
	resp, err := s.transport.RoundTrip(req)
	if errors.Is(err, fs.ErrPermission) {
		return nil, errAbsent
	} else if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, int64(limit)+1))
	switch code := resp.StatusCode; {
	case code == http.StatusNotFound:
		return nil, nil
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		return nil, errAbsent
	case code != http.StatusOK:
		return nil, fmt.Errorf("HTTP %d", code)
	case len(body) > limit:
		return body, errTooLarge
	}
	return body, err
}
