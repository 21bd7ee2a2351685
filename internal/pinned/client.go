// Package pinned speaks HTTP only to servers that have proven who they are.
package pinned

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// ErrBusy means that the server has asked to be tried again later.
var ErrBusy = errors.New("the server is busy")

// MaxReply bounds the body of any reply.
const MaxReply = 4 << 20

// Errors that callers and tests tell apart.
var (
	ErrUnproven = errors.New("not the expected server")
	ErrRedirect = errors.New("the server answered with a redirect, which is never followed")
	ErrTooLarge = errors.New("the reply is over the limit of 4 MiB")
)

// RedirectError is [ErrRedirect], with the URL that the server has named.
type RedirectError struct{ Location string }

func (*RedirectError) Error() string { return ErrRedirect.Error() }

func (*RedirectError) Unwrap() error { return ErrRedirect }

// Dialer opens a TCP connection.
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

// Network is how servers are reached.
type Network struct {
	Dial Dialer
	// Proxy is as in [http.Transport]. A proxy only ever sees the TLS stream.
	Proxy func(*http.Request) (*url.URL, error)
}

// System is the machine's own network, with its proxy variables honoured.
func System() Network {
	return Network{Dial: new(net.Dialer).DialContext, Proxy: http.ProxyFromEnvironment}
}

// Trust is what the two sides prove to each other.
type Trust struct {
	// Verify judges the server's chain, leaf first. It runs before the client sends anything of its own.
	Verify func(chain []*x509.Certificate) error
	// Names, unless nil, makes the leaf have to be for the host that was dialled or else for one of these. The
	// first is sent as the server name (SNI), in the place of the host.
	Names []string
	// Plain allows an http:// address, which [Address] gives for loopback only.
	Plain bool
	// Certificate is optional, and supplies the client's certificate.
	Certificate func(*tls.CertificateRequestInfo) (*tls.Certificate, error)
	// Resume is optional, and is offered in every handshake. See [Seen].
	Resume *tls.ClientSessionState
}

func (t Trust) verify(address string, chain []*x509.Certificate) error {
	if err := t.Verify(chain); err != nil || t.Names == nil {
		return err
	}
	host, _, _ := net.SplitHostPort(address)
	names := append([]string{host}, t.Names...)
	if !slices.ContainsFunc(names, func(name string) bool { return chain[0].VerifyHostname(name) == nil }) {
		return fmt.Errorf("its certificate is not for %s", strings.Join(names, " or "))
	}
	return nil
}

// Fingerprint is the SHA-256 of a certificate, in hex.
func Fingerprint(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.Raw)
	return hex.EncodeToString(sum[:])
}

// Leaf accepts only the certificate with the given fingerprint. Dates and names add nothing to that, and a
// boot clock could not judge the dates.
func Leaf(fingerprint string) func([]*x509.Certificate) error {
	return func(chain []*x509.Certificate) error {
		if got := Fingerprint(chain[0]); got != fingerprint {
			return fmt.Errorf("its certificate is %.12s, not %.12s", got, fingerprint)
		}
		return nil
	}
}

// Client reaches one address, whichever host a request names. It follows no redirect and never sends a POST
// or PUT twice.
type Client struct {
	Address string
	// MaxReply starts as the constant of that name.
	MaxReply  int
	plain     bool
	transport *http.Transport

	mu   sync.Mutex
	seen Seen
}

// Seen is what the latest reply showed of the server.
type Seen struct {
	Chain []*x509.Certificate
	// Time is the server's clock, or zero if it gave none.
	Time time.Time
	// Distance is the network's own round trip to the server or the proxy, or zero if that is unknown.
	Distance time.Duration
	// Ticket can be offered at another address. Only the process that issued it can resume it, so Resumed
	// there proves that both addresses lead to one server, and not to two that share a certificate.
	Ticket  *tls.ClientSessionState
	Resumed bool
}

// tickets is a [tls.ClientSessionCache] that never reuses what it is given.
type tickets struct {
	client *Client
	offer  *tls.ClientSessionState
}

func (t tickets) Get(string) (*tls.ClientSessionState, bool) { return t.offer, t.offer != nil }

func (t tickets) Put(_ string, ticket *tls.ClientSessionState) {
	t.client.mu.Lock()
	defer t.client.mu.Unlock()
	t.client.seen.Ticket = ticket
}

// Client returns a client for HOST:PORT. It connects on first use.
func (n Network) Client(address string, trust Trust) *Client {
	transport := &http.Transport{
		DisableCompression:     true,
		WriteBufferSize:        16 << 10, // one request, one write
		MaxResponseHeaderBytes: 64 << 10,
		TLSHandshakeTimeout:    probeLimit,
		TLSClientConfig: &tls.Config{
			DynamicRecordSizingDisabled: true,
			MinVersion:                  tls.VersionTLS12,
			InsecureSkipVerify:          true, //nolint:gosec // VerifyConnection takes the place of the system's roots.
			GetClientCertificate:        trust.Certificate,
			VerifyConnection: func(state tls.ConnectionState) error {
				if err := trust.verify(address, state.PeerCertificates); err != nil {
					return fmt.Errorf("%w: %w", ErrUnproven, err)
				}
				return nil
			},
		},
	}
	if len(trust.Names) > 0 {
		transport.TLSClientConfig.ServerName = trust.Names[0]
	}
	if n.Proxy != nil && !strings.HasPrefix(address, plainPrefix) {
		proxy, err := n.Proxy(&http.Request{URL: &url.URL{Scheme: "https", Host: address}})
		transport.Proxy = func(*http.Request) (*url.URL, error) { return proxy, err }
		if proxy != nil && proxy.Scheme == "https" {
			// This dials the hop to the proxy, which answers to the system's roots and not to the pin.
			transport.DialTLSContext = new(tls.Dialer).DialContext
		}
	}
	c := &Client{Address: address, MaxReply: MaxReply, plain: trust.Plain, transport: transport}
	transport.DialContext = c.measuring(n.Dial)
	transport.TLSClientConfig.ClientSessionCache = tickets{c, trust.Resume}
	return c
}

// Seen returns what the latest reply showed of the server.
func (c *Client) Seen() Seen {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.seen
}

// Hangup drops the connection. The next request makes a new one.
func (c *Client) Hangup() { c.transport.CloseIdleConnections() }

// RoundTrip implements [http.RoundTripper]. A reply that says "not now" comes back as a temporary error.
func (c *Client) RoundTrip(req *http.Request) (*http.Response, error) { return c.Send(req, c.MaxReply) }

// Send is [Client.RoundTrip] with a limit of its own on the reply's size.
func (c *Client) Send(req *http.Request, maxReply int) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.URL.Scheme, req.URL.Host, req.Host = "https", c.Address, ""
	if host, plain := strings.CutPrefix(c.Address, plainPrefix); plain {
		if !c.plain {
			return nil, fmt.Errorf("%w: plain HTTP proves nothing", ErrUnproven)
		}
		req.URL.Scheme, req.URL.Host = "http", host
	}
	req.GetBody = nil // with it, net/http may send the request again by itself
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	now, _ := http.ParseTime(resp.Header.Get("Date"))
	c.mu.Lock()
	c.seen.Time = now
	if resp.TLS != nil {
		c.seen.Chain, c.seen.Resumed = resp.TLS.PeerCertificates, resp.TLS.DidResume
	}
	c.mu.Unlock()

	switch code := resp.StatusCode; {
	case code >= 300 && code < 400:
		err = &RedirectError{resp.Header.Get("Location")}
	case code == http.StatusTooManyRequests, code == http.StatusServiceUnavailable:
		busy := fault.New(fault.Unreachable, "%w (HTTP %d)", ErrBusy, code)
		busy.RetryAfter = retryAfter(resp.Header.Get("Retry-After"), now)
		err = busy
	default:
		resp.Body = &limited{resp.Body, maxReply}
		return resp, nil
	}
	_ = resp.Body.Close()
	return nil, err
}

// retryAfter measures a date against the server's clock, not ours.
func retryAfter(header string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if when, err := http.ParseTime(header); err == nil && !now.IsZero() {
		return max(when.Sub(now), 0)
	}
	return 0
}

type limited struct {
	io.ReadCloser
	left int
}

func (l *limited) Read(p []byte) (int, error) {
	n, err := l.ReadCloser.Read(p)
	if l.left -= n; l.left < 0 {
		return 0, ErrTooLarge
	}
	return n, err
}

// Close reads the newline that a JSON decoder leaves, without which the connection could not be used again.
func (l *limited) Close() error {
	_, _ = io.CopyN(io.Discard, l.ReadCloser, 512)
	return l.ReadCloser.Close()
}
