// Package imds reads a cloud's instance metadata service. It never uses a proxy, follows no redirect, bounds
// every reply, and quotes none in an error.
package imds

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// LinkLocal is where every cloud serves its metadata.
const LinkLocal = "http://169.254.169.254"

// MaxReply bounds a reply.
const MaxReply = 4 << 20

// connectLimit is short because the service is one hop away. It allows for one lost packet.
const connectLimit = 1500 * time.Millisecond

// Errors that callers and tests tell apart.
var (
	ErrNotFound = errors.New("404 Not Found")
	ErrAddress  = errors.New("must be HOST, HOST:PORT, or an http:// or https:// URL with no path")

	errUnauthorized = errors.New("401 Unauthorized")
)

// URL turns a service's address into a base URL.
func URL(address string) (string, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	address = strings.TrimSuffix(address, "/")
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" ||
		u.User != nil || u.Path != "" || strings.ContainsAny(address, "?#") {
		return "", ErrAddress
	}
	return address, nil
}

// Client makes requests of one service. Its errors are all temporary.
type Client struct {
	base  string
	limit time.Duration
	http  *retryablehttp.Client
}

// New returns a client for a base URL, which gives each request, with its retries, the time limit.
func New(base string, limit time.Duration) *Client {
	dialer := &net.Dialer{Timeout: connectLimit}
	return &Client{base: base, limit: limit, http: &retryablehttp.Client{
		HTTPClient: &http.Client{
			Transport: &http.Transport{
				DialContext:            dialer.DialContext,
				DisableCompression:     true,
				IdleConnTimeout:        time.Second,
				MaxResponseHeaderBytes: 64 << 10,
			},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		RetryMax:     3,
		RetryWaitMin: 100 * time.Millisecond,
		RetryWaitMax: time.Second,
		CheckRetry:   worthRepeating,
		Backoff:      retryablehttp.DefaultBackoff,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}}
}

// worthRepeating retries a service that is there and busy. Whether to wait for one that is not there is for
// the caller to say.
func worthRepeating(ctx context.Context, reply *http.Response, err error) (bool, error) {
	if ctx.Err() != nil {
		return false, nil
	}
	if err != nil {
		failed, ok := errors.AsType[*net.OpError](err)
		return !ok || failed.Op != "dial", nil
	}
	// Azure answers 410 while its service is being updated.
	return reply.StatusCode >= http.StatusInternalServerError ||
		reply.StatusCode == http.StatusTooManyRequests || reply.StatusCode == http.StatusGone, nil
}

// Get returns what is at path, or an error that wraps [ErrNotFound].
func (c *Client) Get(ctx context.Context, path string, header http.Header) ([]byte, error) {
	return c.do(ctx, http.MethodGet, path, header)
}

func (c *Client) do(ctx context.Context, method, path string, header http.Header) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, c.limit)
	defer cancel()
	request, err := retryablehttp.NewRequestWithContext(ctx, method, c.base+path, nil)
	if err != nil {
		return nil, err
	}
	if header != nil {
		request.Header = header.Clone()
	}
	reply, err := c.http.Do(request)
	if err != nil {
		return nil, c.silent(err)
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK && reply.StatusCode != http.StatusNoContent {
		return nil, c.refused(path, reply.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(reply.Body, MaxReply+1))
	if err != nil {
		return nil, c.silent(err)
	}
	if len(body) > MaxReply {
		return nil, fault.New(fault.Unreachable, "%s%s is over the limit of 4 MiB for a reply", c.base, path).
			Next(checkAddress)
	}
	return body, nil
}

const checkAddress = "check that the instance's metadata service is turned on, " +
	"and `metadata.address` if the config sets it"

// silent leaves out the HTTP library's own text, which can quote what the service sent.
func (c *Client) silent(err error) error {
	cause := "the reply is cut short, or is not HTTP"
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		cause = failed.Err.Error()
	} else if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		cause = "timed out"
	}
	return fault.New(fault.Unreachable, "no answer from %s: %s", c.base, cause).Next(checkAddress)
}

func (c *Client) refused(path string, status int) error {
	switch status {
	case http.StatusNotFound:
		return fault.New(fault.Unreachable, "%s%s answered %w", c.base, path, ErrNotFound).Next(checkAddress)
	case http.StatusUnauthorized:
		return fault.New(fault.Unreachable, "%s%s answered %w", c.base, path, errUnauthorized).Next(checkAddress)
	}
	return fault.New(fault.Unreachable, "%s%s answered %d %s", c.base, path, status, http.StatusText(status)).
		Next(checkAddress)
}
