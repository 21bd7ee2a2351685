package lxd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/canonical/lxd/shared/api"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
)

// sweepItem is one line of the report, and the work behind it.
type sweepItem struct {
	*sweep
	operator.Join
	steps []step
	// keys are those that the steps unset.
	keys []tokenLocation
	err  error
}

// step is something to do, and what the report says of it, if anything. One with nothing to do is a remark.
type step struct {
	what string
	do   func() error
}

func (it *sweepItem) plan(what string, do func() error) { it.steps = append(it.steps, step{what, do}) }

// carryOut takes the steps until one fails, and after that only reports the remarks. A dry run takes none.
func (it *sweepItem) carryOut() {
	var actions []string
	var failure error
	for _, s := range it.steps {
		var err error
		if s.do != nil && failure != nil {
			continue
		} else if s.do != nil && !it.DryRun {
			err = s.do()
		}
		switch {
		case errors.Is(err, errConflict):
			actions = append(actions, "none: it changed during the sweep")
		case err != nil:
			failure, actions = fmt.Errorf("%s: %w", it.Name, err), append(actions, "FAILED to "+s.what)
		case s.what != "":
			actions = append(actions, s.what)
		}
	}
	it.Action, it.err = strings.Join(actions, "; "), cmp.Or(it.err, failure)
}

// planFor plans for a name's latest record. cancelled says that the sweep has ended its token.
func (it *sweepItem) planFor(ctx context.Context, r *record, cancelled bool) {
	inst := it.ownerOf(r)
	if inst != nil {
		it.Instance = label(inst.Project, inst.Name)
	} else if r.Owner != nil {
		it.Instance = label(r.Owner.Project, r.Owner.Instance)
	}
	// holds reports whether the instance's own key has one of these tokens.
	holds := func(digests ...string) bool {
		return inst != nil && slices.Contains(digests, secretDigest(tokenIn(inst.Config, r.Owner.Key)))
	}
	all := append([]string{r.Digest}, r.Earlier...)
	switch state := it.trust.state(r); {
	case state == operator.Joined:
		it.joined(ctx, r, it.copiesOf(all...))
	case it.spared[r]:
		if it.State = operator.Pending; state == operator.Pending && r.Operation != "" && holds(r.Earlier...) {
			it.plan("deliver the token that replaces a lost one", func() error {
				return it.deliver(ctx, r, inst, it.trust.tokensOf(r)[0])
			})
		}
	case !cancelled && r.Digest != "" && r.Fingerprint == "" && it.trust.now.Before(r.Expires) && holds(all...) &&
		len(it.trust.named[r.Name]) == 0 && it.trust.foreignToken(r.Name, r) == nil && it.restarted(ctx, r):
		it.State = operator.Pending
		it.plan("replace the token, which a restart lost", func() error { return it.replace(ctx, r, inst) })
	default:
		if it.State = operator.Expired; it.orphaned(r) && it.trust.now.Before(r.Expires) {
			it.State = operator.Orphaned
		}
		if cancelled {
			it.plan("cancel the token", nil)
		}
		// The key of an instance whose cluster member is down can be neither read nor unset.
		if inst == nil || !inst.CreatedAt.IsZero() {
			it.retire(ctx, r, it.copiesOf(all...))
		}
	}
}

func (it *sweepItem) joined(ctx context.Context, r *record, copies []tokenLocation) {
	clients := it.trust.clientsOf(r)
	if it.State = operator.Joined; it.orphaned(r) {
		if it.State = operator.Orphaned; it.RevokeOrphans {
			it.plan("revoke the certificate, since the instance is gone", func() error {
				return it.deleteCertificates(ctx, clients)
			})
			it.retire(ctx, r, copies)
			return
		}
	}
	it.clear(ctx, copies)
	if len(clients) == 1 {
		it.plan("", func() error { return it.noteClient(ctx, r, clients[0]) })
		it.plan("", func() error { return it.noteRights(ctx, it.trust, r) })
	} else if r.Fingerprint == "" {
		// By now the second may as well be one that an administrator has added under the same name.
		it.plan(fmt.Sprintf("none: %d CLIENTS HAVE THIS NAME", len(clients)), nil)
		it.err = fault.New(fault.Refused, "%w", spentTwice(r.Name, clients)).
			Next("remove the wrong ones with `%s`, or revoke all and start again "+
				"with `tokenjoin mint lxd --replace`",
				it.removeCommand())
	}
}

// retire removes a record that has neither token nor client. It stays while it is the only way to recognise a copy,
// or keeps the next mint for its instance from being unrestricted.
func (it *sweepItem) retire(ctx context.Context, r *record, copies []tokenLocation) {
	restricts := r.lastRights().Restricted && it.ownerOf(r) != nil
	if it.clear(ctx, copies); len(it.Copies) == 0 && !restricts {
		it.plan("remove the record", func() error { return it.deleteRecord(ctx, r) })
	} else {
		it.plan("", func() error { return it.noteClient(ctx, r, noClient) })
	}
}

// clear removes a dead token from instances, and reports where else it is.
func (it *sweepItem) clear(ctx context.Context, copies []tokenLocation) {
	for _, c := range copies {
		if c.readOnly != nil {
			it.Copies = append(it.Copies, *c.readOnly)
			continue
		}
		it.keys = append(it.keys, c)
		it.plan("unset "+c.Key+" of "+label(c.Project, c.Instance), func() error {
			if it.gone[c] {
				return nil
			}
			return it.unsetKey(ctx, c.Place, func(held string) bool { return held == c.token })
		})
	}
}

// replace mints the same rights again, and keeps the deadline.
func (s *sweep) replace(ctx context.Context, old *record, inst *api.Instance) error {
	r := *old
	r.Operation, r.Digest = "", ""
	op, err := s.issue(ctx, s.trust, old, &r)
	if err != nil {
		return err
	}
	return s.deliver(ctx, &r, inst, op)
}

func (s *sweep) deliver(ctx context.Context, r *record, inst *api.Instance, op *tokenOperation) error {
	return s.Key(Place{inst.Project, inst.Name, r.Owner.Key}).Put(ctx, op.text(r.Addresses))
}
