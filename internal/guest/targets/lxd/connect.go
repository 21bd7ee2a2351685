package lxd

import (
	"cmp"
	"context"
	"crypto/tls"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// server is a proven server, and what it last said of itself.
type server = pinned.Entrant[*greeting]

// greeting is the part of GET /1.0 that a guest reads. Decoding the whole takes longer than the request.
type greeting struct {
	Auth          string   `json:"auth"`
	APIExtensions []string `json:"api_extensions"`
	Environment   struct {
		Server string `json:"server"`
	} `json:"environment"`
}

// link is the connections of one client identity to one server or cluster.
type link struct {
	race *pinned.Race[*greeting]
	// redials are the connections made in search of another cluster member.
	redials []*pinned.Race[*greeting]
	network pinned.Network
	trust   pinned.Trust
	// fingerprint is that of the certificate which the server has proven.
	fingerprint string
	// server is the address in use.
	*server
	cert *tls.Certificate
	// wantsCA is set by a handshake in which the server named issuers, none of them cert's.
	wantsCA atomic.Bool
	// projects waits for the reply to askProjects, and stopAsking ends that request.
	projects   func() ([]string, error)
	stopAsking func()
}

// connect races the addresses. With an empty pair it presents no certificate.
func (t Target) connect(ctx context.Context, addresses []string, fingerprint string, pair keyPair) (*link, error) {
	l := &link{network: t.Network, cert: new(tls.Certificate), fingerprint: fingerprint}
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

// close drops the connections of a link, which may be nil.
func (l *link) close() {
	if l == nil {
		return
	}
	if l.stopAsking != nil {
		l.stopAsking()
	}
	for _, race := range append(l.redials, l.race) {
		race.Close()
	}
}

func (l *link) certificate(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
	if len(request.AcceptableCAs) > 0 && l.cert.Leaf != nil && request.SupportsCertificate(l.cert) != nil {
		l.wantsCA.Store(true)
	}
	return l.cert, nil
}

func describe(ctx context.Context, c *pinned.Client) (*greeting, error) {
	info := new(greeting)
	return info, lxdapi.Query(ctx, c, http.MethodGet, "/1.0", nil, info)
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

// incus tells the two servers apart. An untrusted client is not told the name. LXD and Incus 6.0 tell it their
// extensions, and Incus 7 does not.
func (l *link) incus() bool {
	return l.Reply.Environment.Server == "incus" || l.has("image_restriction_privileged") ||
		len(l.Reply.APIExtensions) == 0
}

// failure classifies an error that says nothing of the token.
func (l *link) failure(err error) error { return pinned.Failure(l.Address, err) }

func (l *link) revoked() error {
	return fault.New(fault.Refused, "%s: %w", l.Address, ErrNotTrusted).
		Next("it has expired or was removed on the host; mint a token and join again")
}

// now is the time by the server's clock, which is the one that judges certificates, or by ours if it gave none.
func (l *link) now() time.Time { return cmp.Or(l.Seen().Time, time.Now()) }
