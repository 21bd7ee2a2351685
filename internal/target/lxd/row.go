package lxd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/canonical/lxd/shared/api"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/paste"
)

// row is one line of the report, and the work behind it.
type row struct {
	*sweep
	operator.Join
	actions []string
	err     error
}

// act takes one step, unless this is a dry run or an earlier step has failed.
func (r *row) act(what string, step func() error) {
	if r.err != nil {
		return
	}
	if !r.DryRun {
		if err := step(); errors.Is(err, errOvertaken) {
			what = "none: it changed during the sweep"
		} else if err != nil {
			r.err, what = fmt.Errorf("%s: %w", r.Name, err), "FAILED to "+what
		}
	}
	if what != "" {
		r.actions = append(r.actions, what)
	}
}

func (r *row) finish() operator.Join {
	r.Action = strings.Join(r.actions, "; ")
	return r.Join
}

// judge deals with a name's latest entry. cancelled says that the sweep has ended its token.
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
			r.act("deliver the token that replaces a lost one", func() error { return r.deliver(ctx, e, inst, r.trust.vouchersOf(e)[0]) })
		}
	case !cancelled && e.Digest != "" && e.Fingerprint == "" && r.trust.now.Before(e.Expires) && holds(all...) &&
		len(r.trust.named[e.Name]) == 0 && r.trust.stranger(e.Name, e) == nil && r.restarted(ctx, e):
		r.State = operator.Pending
		r.act("replace the token, which a restart lost", func() error { return r.replace(ctx, e, inst) })
	default:
		if r.State = operator.Expired; r.orphaned(e) && r.trust.now.Before(e.Expires) {
			r.State = operator.Orphaned
		}
		if cancelled {
			r.actions = append(r.actions, "cancel the token")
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
			r.act("revoke the certificate, since the instance is gone", func() error { return r.distrust(ctx, admitted) })
			r.retire(ctx, e, copies)
			return
		}
	}
	r.clear(ctx, copies)
	if len(admitted) == 1 {
		r.act("", func() error { return r.pin(ctx, e, admitted[0]) })
	} else if e.Fingerprint == "" {
		// By now the second may as well be one that an administrator has added under the same name.
		r.actions = append(r.actions, fmt.Sprintf("none: %d CLIENTS HAVE THIS NAME", len(admitted)))
		r.err = fault.New(fault.Refused, "%w", spentTwice(e.Name, admitted)).
			Next("remove the wrong ones with `%s`, or revoke all and start again with `tokenjoin mint lxd --replace`", r.command("", "config", "trust", "remove", r.at("FINGERPRINT")))
	}
}

// retire removes an entry that has neither token nor client. It stays while it is the only way to recognise a copy.
func (r *row) retire(ctx context.Context, e *entry, copies []sighting) {
	if r.clear(ctx, copies); len(r.Copies) == 0 {
		r.act("remove the record", func() error { return r.strike(ctx, e) })
	} else {
		r.act("", func() error { return r.pin(ctx, e, nobody) })
	}
}

// clear removes a dead token from instances, and reports where else it is.
func (r *row) clear(ctx context.Context, copies []sighting) {
	for _, c := range copies {
		if c.fixed != nil {
			r.Copies = append(r.Copies, *c.fixed)
			continue
		}
		r.act("unset "+c.Key+" of "+label(c.Project, c.Instance), func() error {
			return r.unsetKey(ctx, c.Place, func(text string) bool { return paste.Token(text) == c.text })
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
