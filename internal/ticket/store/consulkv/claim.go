package consulkv

import (
	"context"
	"errors"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// Why a claim failed. They come with no class or next step, which are the caller's to give.
var (
	ErrSpent     = errors.New("the ticket is spent: another machine has claimed it")
	ErrCancelled = errors.New("the ticket's entry is gone, and no machine has claimed it")
)

// A login has no entry. The guest marks it with these keys of its metadata, which Consul copies into the token's
// description, so that a sweep can find a login whose reply was lost.
const (
	LoginClaimKey   = "tokenjoin-claim"
	LoginAttemptKey = "tokenjoin-attempt"
)

// Entry is a ticket's sealed grant and its claim, as the ticket's holder reaches them.
type Entry struct {
	client hashi.Client
	ticket *ticket.Ticket
	id     ID
}

// Open makes no request.
func Open(conn *pinned.Client, t *ticket.Ticket) Entry {
	return Entry{hashi.Consul.Client(conn, TicketSecret(t), t.Realm), t, IDOf(t)}
}

// Claim spends the ticket: it writes claim and reads the grant in one transaction. It gives [ErrSpent] if there is
// any claim already, even this one, and [hashi.ErrUnknownToken] once the ticket has expired or been swept.
func (e Entry) Claim(ctx context.Context, claim string) (*Grant, error) {
	entries, err := e.client.Txn(ctx,
		hashi.KV{Verb: "cas", Key: e.id.ClaimKey(), Value: []byte(claim)},
		hashi.KV{Verb: "get", Key: e.id.SealedKey()})
	if errors.Is(err, hashi.ErrConflict) {
		return nil, e.explainConflict(ctx)
	} else if err != nil {
		return nil, err
	}
	return unseal(e.ticket, entries[e.id.SealedKey()].Value)
}

func (e Entry) explainConflict(ctx context.Context) error {
	// Without ACLs a ticket's secret means nothing, and its entry is simply not there.
	if _, err := e.client.ConsulSelf(ctx); err != nil {
		return err
	}
	switch _, err := e.client.Txn(ctx, hashi.KV{Verb: "get", Key: e.id.ClaimKey()}); {
	case err == nil:
		return ErrSpent
	case errors.Is(err, hashi.ErrConflict):
		return ErrCancelled
	default:
		return err
	}
}

// Recover returns the grant if claim is the one that won, and otherwise nil: then [Entry.Claim] wins, or says why
// it cannot.
func (e Entry) Recover(ctx context.Context, claim string) (*Grant, error) {
	entries, err := e.client.Txn(ctx,
		hashi.KV{Verb: "get", Key: e.id.ClaimKey()},
		hashi.KV{Verb: "get", Key: e.id.SealedKey()})
	switch {
	case errors.Is(err, hashi.ErrConflict), fault.Is(err, fault.Refused):
		return nil, nil
	case err != nil:
		return nil, err
	case string(entries[e.id.ClaimKey()].Value) != claim:
		return nil, nil
	}
	return unseal(e.ticket, entries[e.id.SealedKey()].Value)
}

// Delete removes the sealed grant, which tells the operator that the machine has joined. It is safe to repeat.
func (e Entry) Delete(ctx context.Context) error {
	_, err := e.client.Txn(ctx, hashi.KV{Verb: "delete", Key: e.id.SealedKey()})
	if errors.Is(err, hashi.ErrUnknownToken) {
		return nil
	}
	return err
}
