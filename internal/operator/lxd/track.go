package lxd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
)

// ErrSpentTwice means that clients raced for one token, and the server let in more than one.
var ErrSpentTwice = errors.New("the token was spent more than once")

// tracker follows one token. That of a borrowed token has an entry that is not in the ledger.
type tracker struct {
	o *Operator
	e *entry
}

func (k *tracker) borrowed() bool { return k.e.Generation == 0 }

// State implements [operator.Tracker].
func (k *tracker) State(ctx context.Context) (operator.State, error) {
	// One small request, where the whole trust store may be large.
	if k.o.stillRunning(ctx, k.e.Operation) && (k.e.Expires.IsZero() || k.o.now().Before(k.e.Expires)) {
		return operator.Pending, nil
	}
	t, err := k.o.settled(ctx, k.e)
	if err != nil {
		return "", err
	}
	switch state := t.state(k.e); state {
	case operator.Joined:
		return k.confirm(ctx)
	case operator.Pending:
		return state, nil
	default:
		return operator.Expired, nil
	}
}

// confirm makes sure that the token let in one client. Of several, nothing tells which is the rightful one.
func (k *tracker) confirm(ctx context.Context) (operator.State, error) {
	ctx, cancel := operator.Cleanup(ctx)
	defer cancel()
	if err := pause(ctx, linger); err != nil {
		return "", err
	}
	t, err := k.o.readTrust(ctx)
	if err != nil {
		return "", err
	}
	admitted := t.admitted(k.e)
	switch {
	case len(admitted) == 0:
		return operator.Expired, nil
	case len(admitted) == 1 && k.borrowed():
		return operator.Joined, nil
	case len(admitted) == 1:
		return operator.Joined, k.o.pin(ctx, k.e, admitted[0])
	}
	twice := spentTwice(k.e.Name, admitted)
	if err := k.o.distrust(ctx, admitted); err != nil {
		return "", fault.New(fault.Refused, "%w, and they could NOT all be revoked: %w", twice, err).
			Next("remove each at once with `%s`", k.o.command("", "config", "trust", "remove", k.o.at("FINGERPRINT")))
	}
	k.e.Fingerprint = nobody
	return "", fault.New(fault.Refused, "%w; all were revoked", twice).
		Next("someone else may have read the token: find out how, look in the server's log for what they did, then mint again")
}

func spentTwice(name string, fingerprints []string) error {
	var short []string
	for _, fingerprint := range fingerprints {
		short = append(short, fmt.Sprintf("%.12s", fingerprint))
	}
	return fmt.Errorf("%w: %d clients got in as %q (%s)", ErrSpentTwice, len(fingerprints), name, strings.Join(short, ", "))
}

// Cancel implements [operator.Tracker].
func (k *tracker) Cancel(ctx context.Context) (operator.State, error) {
	if k.borrowed() {
		return k.State(ctx)
	}
	t, err := k.o.settled(ctx, k.e)
	if err == nil {
		t, err = k.o.end(ctx, t, k.e)
	}
	if err != nil {
		return "", err
	} else if len(t.admitted(k.e)) > 0 {
		return k.confirm(ctx)
	}
	if k.e.Restricted {
		// The entry stays, for the next mint to find the rights in.
		if err := k.o.amend(ctx, k.e, func(e *entry) { e.Fingerprint = nobody }); !errors.Is(err, errOvertaken) {
			return operator.Expired, err
		}
		return operator.Expired, nil
	}
	defer k.o.closeLedger(ctx)
	return operator.Expired, k.o.strike(ctx, k.e)
}
