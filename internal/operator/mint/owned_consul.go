package mint

import (
	"context"
	"errors"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/consul"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// OwnedTicket is the record of an owned Consul join.
type OwnedTicket struct {
	Owned
	Node string
	// AutoConfig is set for an intro JWT.
	AutoConfig bool
	// Ticket is empty if it went to an instance.
	Ticket secret.Value
}

// CreateConsul makes an owned ticket. A failure is undone: if that fails too, the ticket's record comes back beside
// the error, for the caller to revoke later.
func (s *Service) CreateConsul(ctx context.Context, req ConsulRequest, d Delivery) (*OwnedTicket, error) {
	j, err := s.begin(Consul, d)
	if err != nil {
		return nil, err
	}
	defer j.close()
	server, err := s.Servers.Consul()
	if err != nil {
		return nil, err
	}
	defer server.Close()
	own := &OwnedTicket{Owned: Owned{To: j.To}, Node: req.Node, AutoConfig: req.SigningKeyFile != ""}
	err = j.create(ctx, &own.Owned, req.TTL, func(ctx context.Context) (*operator.Minted, error) {
		t, err := req.mint(ctx, server)
		if err != nil {
			return nil, err
		}
		if own.ID = consul.TicketID(t); d.Instance == "" {
			own.Ticket = t.Encode()
		}
		return tracked(server, t, operator.Rights{}), nil
	})
	if err != nil && j.undo(ctx, func(ctx context.Context) error { return s.RevokeConsul(ctx, *own) }) {
		return nil, err
	}
	return own, err
}

// CheckConsul says where a ticket stands: Orphaned if its instance is gone or replaced. It changes nothing.
func (s *Service) CheckConsul(ctx context.Context, own OwnedTicket) (operator.State, error) {
	server, err := s.Servers.Consul()
	if err != nil {
		return "", err
	}
	defer server.Close()
	if own.Instance == "" {
		return ticketState(ctx, server, own.Ticket)
	}
	var replaced bool
	err = s.onHost(own.Remote, func(host LXDServer) error {
		created, found, err := host.Created(ctx, *own.InstanceKey())
		replaced = !found || !created.IsZero() && !created.Equal(own.InstanceCreated)
		return err
	})
	switch {
	case err != nil:
		return "", err
	case replaced:
		return operator.Orphaned, nil
	case own.AutoConfig:
		return operator.Pending, nil // Consul has no record of a JWT, and the caller has no copy
	}
	return server.Look(ctx, own.Node, own.ID)
}

// RevokeConsul deletes the node's agent token, the ticket and the instance's key. It does what it can on each server,
// though the other may fail.
func (s *Service) RevokeConsul(ctx context.Context, own OwnedTicket) error {
	err := s.revokeTicket(ctx, own)
	if own.Instance == "" {
		return err
	}
	return errors.Join(err, s.onHost(own.Remote, func(host LXDServer) error {
		return host.TakeIf(ctx, *own.InstanceKey(), func(text string) bool {
			t, err := ticket.Parse(Consul, secret.New(paste.Token(text)))
			return err == nil && consul.TicketID(t) == own.ID
		})
	}))
}

func (s *Service) revokeTicket(ctx context.Context, own OwnedTicket) error {
	if own.AutoConfig {
		s.Log.Warn("an intro JWT cannot be revoked, and a token that auto_config made for " + own.Node +
			" is left for you to delete")
		return nil
	}
	server, err := s.Servers.Consul()
	if err != nil {
		return err
	}
	defer server.Close()
	if own.Instance == "" {
		// The ticket's own cluster may be gone for good, so this cannot be an error.
		if _, err := ticketState(ctx, server, own.Ticket); errors.Is(err, operator.ErrForeign) {
			fault.Warn(s.Log, "nothing was revoked for %s: %v", own.Node, err)
			return nil
		} else if fault.IsTemporary(err) {
			return err
		}
	}
	return server.RevokeTicket(ctx, own.Node, own.ID)
}

func ticketState(ctx context.Context, server TicketServer, text secret.Value) (operator.State, error) {
	t, err := ticket.Parse(Consul, text)
	if err != nil {
		return "", err
	}
	return server.Track(t).State(ctx)
}
