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

// row is one line of the report, and the work behind it.
type row struct {
	*sweep
	operator.Join
	steps []step
	// keys are those that the steps unset.
	keys []sighting
	err  error
}

// step is something to do, and what the report says of it, if anything. One with nothing to do is a remark.
type step struct {
	what string
	do   func() error
}

func (r *row) plan(what string, do func() error) { r.steps = append(r.steps, step{what, do}) }

// carryOut takes the steps until one fails, and after that only reports the remarks. A dry run takes none.
func (r *row) carryOut() {
	var actions []string
	var failure error
	for _, s := range r.steps {
		var err error
		if s.do != nil && failure != nil {
			continue
		} else if s.do != nil && !r.DryRun {
			err = s.do()
		}
		switch {
		case errors.Is(err, errOvertaken):
			actions = append(actions, "none: it changed during the sweep")
		case err != nil:
			failure, actions = fmt.Errorf("%s: %w", r.Name, err), append(actions, "FAILED to "+s.what)
		case s.what != "":
			actions = append(actions, s.what)
		}
	}
	r.Action, r.err = strings.Join(actions, "; "), cmp.Or(r.err, failure)
}

// judge plans for a name's latest entry. cancelled says that the sweep has ended its token.
func (r *row) judge(ctx context.Context, e *entry, cancelled bool) {
	inst := r.homeOf(e)
	if inst != nil {
		r.Instance = label(inst.Project, inst.Name)
	} else if e.Home != nil {
		r.Instance = label(e.Home.Project, e.Home.Instance)
	}
	// holds reports whether the instance's own key has one of these tokens.
	holds := func(digests ...string) bool {
		return inst != nil && slices.Contains(digests, secretDigest(inst.Config[e.Home.Key]))
	}
	all := append([]string{e.Digest}, e.Earlier...)
	switch state := r.trust.state(e); {
	case state == operator.Joined:
		r.joined(ctx, e, r.copiesOf(all...))
	case r.spared[e]:
		if r.State = operator.Pending; state == operator.Pending && e.Operation != "" && holds(e.Earlier...) {
			r.plan("deliver the token that replaces a lost one", func() error { return r.deliver(ctx, e, inst, r.trust.vouchersOf(e)[0]) })
		}
	case !cancelled && e.Digest != "" && e.Fingerprint == "" && r.trust.now.Before(e.Expires) && holds(all...) &&
		len(r.trust.named[e.Name]) == 0 && r.trust.stranger(e.Name, e) == nil && r.restarted(ctx, e):
		r.State = operator.Pending
		r.plan("replace the token, which a restart lost", func() error { return r.replace(ctx, e, inst) })
	default:
		if r.State = operator.Expired; r.orphaned(e) && r.trust.now.Before(e.Expires) {
			r.State = operator.Orphaned
		}
		if cancelled {
			r.plan("cancel the token", nil)
		}
		// The key of an instance whose cluster member is down can be neither read nor unset.
		if inst == nil || !inst.CreatedAt.IsZero() {
			r.retire(ctx, e, r.copiesOf(all...))
		}
	}
}

func (r *row) joined(ctx context.Context, e *entry, copies []sighting) {
	admitted := r.trust.admitted(e)
	if r.State = operator.Joined; r.orphaned(e) {
		if r.State = operator.Orphaned; r.RevokeOrphans {
			r.plan("revoke the certificate, since the instance is gone", func() error { return r.distrust(ctx, admitted) })
			r.retire(ctx, e, copies)
			return
		}
	}
	r.clear(ctx, copies)
	if len(admitted) == 1 {
		r.plan("", func() error { return r.pin(ctx, e, admitted[0]) })
		r.plan("", func() error { return r.noteRights(ctx, r.trust, e) })
	} else if e.Fingerprint == "" {
		// By now the second may as well be one that an administrator has added under the same name.
		r.plan(fmt.Sprintf("none: %d CLIENTS HAVE THIS NAME", len(admitted)), nil)
		r.err = fault.New(fault.Refused, "%w", spentTwice(e.Name, admitted)).
			Next("remove the wrong ones with `%s`, or revoke all and start again with `tokenjoin mint lxd --replace`", r.command("", "config", "trust", "remove", r.at("FINGERPRINT")))
	}
}

// retire removes an entry that has neither token nor client. It stays while it is the only way to recognise a copy,
// or keeps the next mint for its instance from being unrestricted.
func (r *row) retire(ctx context.Context, e *entry, copies []sighting) {
	restricts := e.lastRights().Restricted && r.homeOf(e) != nil
	if r.clear(ctx, copies); len(r.Copies) == 0 && !restricts {
		r.plan("remove the record", func() error { return r.strike(ctx, e) })
	} else {
		r.plan("", func() error { return r.pin(ctx, e, nobody) })
	}
}

// clear removes a dead token from instances, and reports where else it is.
func (r *row) clear(ctx context.Context, copies []sighting) {
	for _, c := range copies {
		if c.fixed != nil {
			r.Copies = append(r.Copies, *c.fixed)
			continue
		}
		r.keys = append(r.keys, c)
		r.plan("unset "+c.Key+" of "+label(c.Project, c.Instance), func() error {
			if r.gone[c] {
				return nil
			}
			return r.unsetKey(ctx, c.Place, c.is)
		})
	}
}

// replace mints the same rights again, and keeps the deadline.
func (s *sweep) replace(ctx context.Context, old *entry, inst *api.Instance) error {
	e := *old
	e.Operation, e.Digest = "", ""
	v, err := s.issue(ctx, s.trust, old, &e)
	if err != nil {
		return err
	}
	return s.deliver(ctx, &e, inst, v)
}

func (s *sweep) deliver(ctx context.Context, e *entry, inst *api.Instance, v *voucher) error {
	return s.Key(Place{inst.Project, inst.Name, e.Home.Key}).Put(ctx, v.text(e.Addresses))
}
