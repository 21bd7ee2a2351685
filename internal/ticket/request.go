package ticket

import (
	"crypto/x509"
	"log/slog"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

// Request is what every mint is told.
type Request struct {
	TTL time.Duration
	// Addresses are the server's HTTPS API as a guest reaches it, and CAFile is its CA. Without them the
	// operator's own serve.
	Addresses []string
	CAFile    string
}

// Validate checks the flags behind a request.
func (r Request) Validate() error {
	if err := pinned.CheckFlags(r.Addresses); err != nil {
		return err
	}
	if r.TTL < time.Second {
		return fault.New(fault.Usage, "%s must be a second or more", setting.TTL).Next("give a duration such as 10m")
	}
	return nil
}

// Ticket starts a ticket that carries whole CAs. c and cas are how the operator reaches the server.
func (r Request) Ticket(c hashi.Client, cas []*x509.Certificate, log *slog.Logger) (t *Ticket, err error) {
	if r.CAFile != "" {
		if cas, err = hashi.ReadAuthorities(r.CAFile); err != nil {
			return nil, err
		}
	}
	t = &Ticket{Kind: c.Server.Kind, Addresses: pinned.Addresses(c.Server.DefaultPort, r.Addresses)}
	if own := c.Conn.Address; len(t.Addresses) == 0 {
		if t.Addresses = []string{own}; pinned.Loopback(own) {
			const local = "the ticket names %s, which on another machine is that machine; pass %s"
			fault.Warn(log, local, own, setting.Address)
		}
	}
	if pinned.URL(t.Addresses[0]) != t.Addresses[0] { // a CA would forbid plain HTTP
		t.Carry(cas)
	}
	return t, nil
}
