package consul

import (
	"context"
	"errors"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// Errors that callers and tests tell apart.
var (
	ErrSpent   = errors.New("the ticket is spent: another machine has claimed it")
	ErrExpired = errors.New("the ticket has expired")
	ErrUnknown = errors.New("the cluster does not know the ticket: " +
		"it was cancelled or replaced by a newer one, or is spent and swept, or is another cluster's")
)

const mintAnother = "mint another with `tokenjoin mint consul --node %s`"

func (s *session) ticketAPI() api {
	return newAPI(s.finder.Client, TicketSecret(s.ticket), s.ticket.Realm)
}

// claimTicket writes our claim and reads the entry in one transaction, which fails if there is a claim
// already or no entry any more.
func (s *session) claimTicket(ctx context.Context) (*journal.Grant, error) {
	id := idOf(s.ticket)
	s.sent = true
	entries, err := s.ticketAPI().txn(ctx,
		kv{Verb: "cas", Key: id.claim(), Value: []byte(s.claim.ID)},
		kv{Verb: "get", Key: id.sealed()})
	if err != nil {
		return nil, s.refusal(ctx, err)
	}
	return s.open(entries[id.sealed()].Value)
}

func (s *session) askTicket(ctx context.Context) (*journal.Grant, error) {
	id := idOf(s.ticket)
	entries, err := s.ticketAPI().txn(ctx, kv{Verb: "get", Key: id.claim()}, kv{Verb: "get", Key: id.sealed()})
	switch {
	case errors.Is(err, errRolledBack), fault.Is(err, fault.Refused):
		return nil, nil // claiming says why
	case err != nil:
		return nil, err
	case string(entries[id.claim()].Value) != s.claim.ID:
		return nil, nil
	}
	return s.open(entries[id.sealed()].Value)
}

func (s *session) open(sealed []byte) (*journal.Grant, error) {
	g, err := unseal(s.ticket, sealed)
	if err != nil {
		return nil, fault.New(fault.Refused, "%w", err).
			Next("somebody else has had this ticket: delete the node's agent token, then "+mintAnother, s.ticket.Name)
	}
	s.member.grant = g
	return s.answer()
}

// refusal finds out why a claim failed.
func (s *session) refusal(ctx context.Context, err error) error {
	if errors.Is(err, errRolledBack) {
		// Without ACLs a ticket's secret means nothing, and its entry is simply not there.
		if err = s.ticketAPI().self(ctx); err == nil {
			_, err = s.ticketAPI().txn(ctx, kv{Verb: "get", Key: idOf(s.ticket).claim()})
		}
		if err == nil {
			return fault.New(fault.Refused, "%w", ErrSpent).
				Next(mintAnother+"; if no machine of yours claimed it, it was stolen, and the node's agent token must be deleted", s.ticket.Name)
		}
	}
	switch {
	case unknownToken(err) && s.expired():
		return fault.New(fault.Refused, "%w, at %s", ErrExpired, s.ticket.Expires.Format(time.RFC3339)).Next(mintAnother, s.ticket.Name)
	case unknownToken(err), errors.Is(err, errRolledBack): // a cancel takes the entry first, and leaves no claim
		return fault.New(fault.Refused, "%w", ErrUnknown).Next(mintAnother, s.ticket.Name)
	case fault.Is(err, fault.Refused) && fault.Of(err).Hint == "":
		return fault.Of(err).Next(mintAnother, s.ticket.Name)
	}
	return err
}

// expired goes by the clock of the server's last answer, which counts whole seconds.
func (s *session) expired() bool {
	return !s.ticket.Expires.IsZero() && !s.finder.Client.Seen().Time.Before(s.ticket.Expires)
}

// dropEntry leaves the ticket nothing to read but its own claim, which is the operator's receipt.
func (s *session) dropEntry(ctx context.Context, m *membership, answer *journal.Grant) error {
	if s.ticket == nil {
		answer.Notes = append(answer.Notes, "the ticket was gone before its entry could be deleted; it can be read until the ticket expires")
		return nil
	}
	if err := s.connect(ctx, m); err != nil {
		return err
	}
	_, err := s.ticketAPI().txn(ctx, kv{Verb: "delete", Key: idOf(s.ticket).sealed()})
	if unknownToken(err) {
		return nil
	}
	return err
}
