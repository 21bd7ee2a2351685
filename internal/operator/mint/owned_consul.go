package mint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/consul"
	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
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
	// Earlier are the IDs of tickets that this one replaces. Their agent tokens stay until this one is spent.
	Earlier []string
}

// CreateConsul makes an owned ticket. A failure is undone: if that fails too, the ticket's record comes back beside
// the error, for the caller to revoke later.
func (s *Service) CreateConsul(ctx context.Context, req ConsulRequest, d Delivery) (*OwnedTicket, error) {
	return s.createConsul(ctx, req, d, false)
}

// createConsul leaves a claimed ticket alone if the machine has an earlier one, since it may have changed over.
func (s *Service) createConsul(ctx context.Context, req ConsulRequest, d Delivery, again bool) (*OwnedTicket, error) {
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
	if again && errors.Is(err, ErrClaimed) {
		return own, err
	} else if err != nil && j.undo(ctx, func(ctx context.Context) error { return s.RevokeConsul(ctx, *own) }) {
		return nil, err
	}
	return own, err
}

// CheckConsul says where a ticket stands. It changes nothing.
func (s *Service) CheckConsul(ctx context.Context, own OwnedTicket) (Check, error) {
	var renamed string
	if own.Instance != "" {
		var at *lxd.Place
		err := s.onHost(own.Remote, func(host LXDServer) (err error) {
			at, err = host.Find(ctx, *own.InstanceKey(), own.InstanceCreated)
			return err
		})
		if err != nil || at == nil {
			return Check{}, err
		} else if at.Instance != own.Instance || own.Project != "" && at.Project != own.Project {
			renamed = fmt.Sprintf("the instance is now %s, in the project %s", at.Instance, at.Project)
		}
	}
	state, earlierWorks, err := s.ticketStates(ctx, own)
	found := Check{Live: !ended(state) || earlierWorks, Joined: state == operator.Joined, Drift: renamed}
	if ended(state) && earlierWorks {
		found.Drift = driftUnspent
	} else if found.Joined && earlierWorks {
		found.Drift = "the guest has its new agent token, and the old one is yet to be revoked"
	}
	return found, err
}

func ended(state operator.State) bool { return state == operator.Expired || state == operator.Revoked }

// ticketStates returns the ticket's state, and whether any that it replaces still has an agent token.
func (s *Service) ticketStates(ctx context.Context, own OwnedTicket) (operator.State, bool, error) {
	server, err := s.Servers.Consul()
	if err != nil {
		return "", false, err
	}
	defer server.Close()
	if own.Instance == "" {
		state, err := ticketState(ctx, server, own.Ticket)
		return state, false, err
	} else if own.AutoConfig {
		return operator.Pending, false, nil // Consul has no record of a JWT, and the caller has no copy
	}
	var earlierWorks bool
	for _, id := range own.Earlier {
		state, err := server.Look(ctx, own.Node, id)
		if err != nil {
			return "", false, err
		}
		earlierWorks = earlierWorks || !ended(state)
	}
	state, err := server.Look(ctx, own.Node, own.ID)
	return state, earlierWorks, err
}

// UpdateConsul brings a ticket in an instance up to date. Another instance gets a new ticket, once the old one is
// revoked. With rotate the same instance gets one, and keeps its agent token until it has spent that. own describes
// what there is afterwards, even after an error.
func (s *Service) UpdateConsul(
	ctx context.Context, own *OwnedTicket, req ConsulRequest, d Delivery, rotate bool,
) error {
	if moves, err := s.moves(ctx, own.Owned, d.To); err != nil {
		return err
	} else if moves {
		if err := s.RevokeConsul(ctx, *own); err != nil {
			return err
		}
		next, err := s.CreateConsul(ctx, req, d)
		*own = *cmp.Or(next, own)
		return err
	}
	state, _, err := s.ticketStates(ctx, *own)
	if err != nil {
		return err
	}
	if rotate || ended(state) {
		if state, err = s.rotateConsul(ctx, own, req, d); err != nil {
			return err
		}
	}
	if state != operator.Joined {
		return nil
	}
	if err = s.revokeEarlier(ctx, *own); err == nil {
		own.Earlier = nil
	}
	return err
}

// rotateConsul returns the new ticket's state.
func (s *Service) rotateConsul(
	ctx context.Context, own *OwnedTicket, req ConsulRequest, d Delivery,
) (operator.State, error) {
	next, err := s.createConsul(ctx, req, d, true)
	if next == nil {
		return "", err
	}
	old := *own
	if *own = *next; !old.AutoConfig {
		own.Earlier = append(slices.Clone(old.Earlier), old.ID)
	}
	if err != nil {
		return "", err
	}
	if err := s.takeTicket(ctx, old); err != nil {
		fault.Warn(s.Log, "the old ticket is still in its key: %v", err)
	}
	if d.Wait {
		return operator.Joined, nil
	}
	return operator.Pending, nil
}

// RevokeConsul deletes the node's agent tokens, the ticket and the instance's key. It does what it can on each server,
// though the other may fail.
func (s *Service) RevokeConsul(ctx context.Context, own OwnedTicket) error {
	return errors.Join(s.revokeTicket(ctx, own), s.revokeEarlier(ctx, own), s.takeTicket(ctx, own))
}

func (s *Service) revokeEarlier(ctx context.Context, own OwnedTicket) (err error) {
	for _, own.ID = range own.Earlier {
		err = errors.Join(err, s.revokeTicket(ctx, own))
	}
	return err
}

// takeTicket removes the ticket from its instance, whatever that is called by now.
func (s *Service) takeTicket(ctx context.Context, own OwnedTicket) error {
	if own.Instance == "" {
		return nil
	}
	return s.onHost(own.Remote, func(host LXDServer) error {
		at, err := host.Find(ctx, *own.InstanceKey(), own.InstanceCreated)
		if err != nil {
			return err
		}
		// An instance that was made from a copy of it may have its name and its keys.
		return host.TakeIf(ctx, *cmp.Or(at, own.InstanceKey()), func(text string) bool {
			t, err := ticket.Parse(Consul, secret.New(paste.Token(text)))
			return err == nil && consul.TicketID(t) == own.ID
		})
	})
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
