package ticket

import (
	"crypto/x509"
	"log/slog"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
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
		return fault.New(fault.Usage, "--ttl must be a second or more").Next("give a duration such as 10m")
	}
	return nil
}

// Ticket starts a ticket that carries whole CAs. own and cas are how the operator reaches the server.
func (r Request) Ticket(kind, defaultPort, own string, cas []*x509.Certificate, log *slog.Logger) (t *Ticket, err error) {
	if r.CAFile != "" {
		if cas, err = hashi.ReadAuthorities(r.CAFile); err != nil {
			return nil, err
		}
	}
	t = &Ticket{Kind: kind, Addresses: pinned.Addresses(defaultPort, r.Addresses)}
	if len(t.Addresses) == 0 {
		if t.Addresses = []string{own}; pinned.Loopback(own) {
			log.Warn("the ticket names " + own + ", which on another machine is that machine; pass --address")
		}
	}
	if pinned.URL(t.Addresses[0]) != t.Addresses[0] { // a CA would forbid plain HTTP
		t.Carry(cas)
	}
	return t, nil
}
