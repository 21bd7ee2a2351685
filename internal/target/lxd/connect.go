package lxd

import (
	"context"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"

	client "github.com/canonical/lxd/client"
	"github.com/canonical/lxd/shared/api"

	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// server is a proven server, and what it last said of itself.
type server = pinned.Entrant[*api.Server]

// link is the connections of one client identity to one server or cluster.
type link struct {
	race    *pinned.Race[*api.Server]
	network pinned.Network
	trust   pinned.Trust
	// server is the address in use.
	*server
	cert *tls.Certificate
	// wantsCA is set by a handshake in which the server named issuers, none of them cert's.
	wantsCA atomic.Bool
}

// warmUp has Go build its table for P-384, the curve of LXD's certificates. Left until the handshake needs it,
// that is the longest single step on this side.
func warmUp() { _, _ = ecdh.P384().GenerateKey(rand.Reader) }

// connect races the addresses. With an empty pair it presents no certificate.
func (t Target) connect(ctx context.Context, addresses []string, fingerprint string, pair keyPair) (*link, error) {
	l := &link{network: t.Network, cert: new(tls.Certificate)}
	var err error
	if pair != (keyPair{}) {
		if l.cert, err = pair.parse(); err != nil {
			return nil, err
		}
	}
	l.trust = pinned.Trust{Verify: pinned.Leaf(fingerprint), Certificate: l.certificate}
	l.race = pinned.NewRace(t.Network, addresses, l.trust, describe)
	if l.server, err = l.race.Next(ctx); err != nil {
		l.race.Close()
		return nil, err
	}
	return l, nil
}

func (l *link) certificate(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
	if len(request.AcceptableCAs) > 0 && l.cert.Leaf != nil && request.SupportsCertificate(l.cert) != nil {
		l.wantsCA.Store(true)
	}
	return l.cert, nil
}

// call returns LXD's own client over a pinned connection. The client's usual transport would dial anew for
// each request and judge the server's certificate by our clock.
func call(ctx context.Context, transport http.RoundTripper) client.InstanceServer {
	// It fails only on a request, and is told to make none.
	lxd, _ := client.ConnectLXDHTTPWithContext(ctx, &client.ConnectionArgs{SkipGetServer: true, UserAgent: "tokenjoin"}, &http.Client{Transport: transport})
	return lxd
}

func describe(ctx context.Context, c *pinned.Client) (*api.Server, error) {
	info, _, err := call(ctx, c).GetServer()
	return info, err
}

// refresh asks the server again whether it trusts us.
func (l *link) refresh(ctx context.Context) error {
	info, err := describe(ctx, l.Client)
	if err != nil {
		return l.failure(err)
	}
	l.Reply = info
	return nil
}

func (l *link) trusted() bool { return l.Reply.Auth == "trusted" }

func (l *link) has(extension string) bool { return slices.Contains(l.Reply.APIExtensions, extension) }

// legacy reports whether the server wants a token in `password`, as LXD 5.0 does.
func (l *link) legacy() bool { return !l.has("explicit_trust_token") && !l.incus() }

// incus tells the two servers apart. An untrusted client is not told the name, but is told the extensions.
func (l *link) incus() bool {
	return l.Reply.Environment.Server == "incus" || l.has("image_restriction_privileged")
}

// failure classifies an error that says nothing of the token.
func (l *link) failure(err error) error { return pinned.Failure(l.Address, err) }

func status(err error) int {
	if e, ok := errors.AsType[api.StatusError](err); ok {
		return e.Status()
	}
	return 0
}

// denied reports whether the server keeps something from this client. It hides some things as not found.
func denied(err error) bool {
	return status(err) == http.StatusForbidden || status(err) == http.StatusNotFound
}
