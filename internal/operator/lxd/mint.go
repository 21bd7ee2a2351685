package lxd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/canonical/lxd/shared/api"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// Errors that callers and tests tell apart.
var (
	ErrNotListening = errors.New("the server does not listen on the network, so no client could reach it")
	ErrNameTaken    = errors.New("belongs to another instance")
	ErrOtherRights  = errors.New("has a pending token with other rights than these")
)

// MintRequest is a trust token for one client.
type MintRequest struct {
	// Name is the client's, and defaults to the instance's.
	Name string
	// Place is the instance that the token is for, if any. Mint notes it, and leaves the delivery to its caller.
	Place *Place
	// Projects implies Restricted.
	Restricted bool
	Projects   []string
	// Inherited is set by [Operator.Inherit] when the restriction is that of an earlier mint.
	Inherited bool
	// Join is the machine's name for the join, if it is not the default one.
	Join string
	// Addresses take the place of those that the server lists.
	Addresses []string
	TTL       time.Duration
	// Replace first revokes what tokenjoin has made for the name.
	Replace bool
}

func (r *MintRequest) name() string {
	if r.Place == nil {
		return r.Name
	}
	return cmp.Or(r.Name, r.Place.Instance)
}

func (r *MintRequest) validate() error {
	name, unfit := r.name(), func(c rune) bool { return c == '/' || !unicode.IsPrint(c) }
	if r.Name == "" && strings.Contains(name, "/") {
		return fault.New(fault.Usage, "%q is not the name of an instance", name).
			Next("give --instance NAME, with no / in it")
	} else if name == "" || len(name) > 255 || name[0] == '-' || strings.ContainsFunc(name, unfit) {
		return fault.New(fault.Usage, "the client needs a short name, with no / in it and no - at its start").
			Next("give --instance NAME or --name NAME")
	}
	return ticket.Request{TTL: r.TTL, Addresses: r.Addresses}.Validate()
}

// Mint returns the name's pending token, or none if the name has joined, or else a new one.
func (o *Operator) Mint(ctx context.Context, req MintRequest) (*operator.Minted, error) {
	want, err := o.plan(ctx, req)
	if err == nil && req.Replace {
		err = o.revokeFor(ctx, want)
	}
	if err != nil {
		return nil, err
	}
	for try := 1; ; try++ {
		m, err := o.mintOnce(ctx, *want, req.TTL)
		if !errors.Is(err, errOvertaken) {
			return m, err
		}
		if contend(ctx, min(try, editTries)) != nil {
			return nil, fault.New(fault.Unreachable, "%q: %w", want.Name, err).Next("run again")
		}
	}
}

// plan checks all that can be checked, and returns the entry that the request calls for.
func (o *Operator) plan(ctx context.Context, req MintRequest) (*entry, error) {
	if err := req.validate(); err != nil {
		return nil, err
	}
	want := &entry{
		Name: req.name(), Join: req.Join, Addresses: pinned.Addresses(lxdapi.DefaultPort, req.Addresses),
		rights: rights{req.Restricted || len(req.Projects) > 0, sorted(req.Projects)}, Inherited: req.Inherited,
	}
	if err := o.connect(ctx); err != nil {
		return nil, err
	}
	// An identity must not be revoked for a token that cannot be had.
	if req.Replace && !o.listens() {
		return nil, o.notListening()
	}
	if len(want.Projects) > 0 {
		if _, err := o.findLedger(ctx); err != nil {
			return nil, err
		}
	}
	if slices.Contains(want.Projects, o.ledger) {
		return nil, fault.New(fault.Usage, "the project %s is for tokenjoin's records, and a client that could write there could get any rights", o.ledger).
			Next("leave it out of --projects")
	}
	if req.Place != nil {
		place := o.whole(*req.Place)
		inst, err := o.mustFind(ctx, place)
		if err == nil {
			err = (&keyDestination{o, place}).admits(inst, kind)
		}
		if err != nil {
			return nil, err
		}
		want.Home = &home{Place: place, UUID: inst.Config["volatile.uuid"], Created: inst.CreatedAt}
	}
	// The server would take a mistyped project, and burn the token on it when the client comes.
	for _, project := range want.Projects {
		if err := o.checkProject(ctx, project); err != nil {
			return nil, err
		}
	}
	return want, nil
}

func sorted(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

func (o *Operator) mintOnce(ctx context.Context, want entry, ttl time.Duration) (*operator.Minted, error) {
	old, t, err := o.survey(ctx, want.Name)
	if err != nil {
		return nil, err
	}
	state := operator.Expired
	if old != nil {
		state = t.state(old)
	}
	if state == operator.Pending && old.Operation == "" {
		return nil, errOvertaken
	}
	if (state == operator.Joined || state == operator.Pending) && !old.Home.same(want.Home) {
		owner, err := o.findHome(ctx, old.Home)
		if err != nil {
			return nil, err
		} else if owner != nil || state == operator.Joined {
			return nil, nameTaken(old, owner)
		}
		state = operator.Expired
	}
	switch stranger := t.stranger(want.Name, old); {
	case state == operator.Pending:
		return o.again(ctx, old, &want, t.vouchersOf(old)[0])
	case state == operator.Joined || len(t.named[want.Name]) > 0:
		if c := t.named[want.Name]; len(c) == 1 &&
			(!want.grants(c[0].Restricted, c[0].Projects) || want.omitsRightsOf(old)) {
			o.log.Warn(want.Name + " has joined with other rights than these, and keeps them")
		}
		return &operator.Minted{}, nil
	// A token that came after an unfinished entry is likely its own, and about to be withdrawn.
	case stranger != nil && (old == nil || old.Operation != "" || stranger.Created.Before(old.Minted)):
		return o.borrow(ctx, old, &want, stranger)
	}
	want.Expires = o.now().Add(ttl)
	v, err := o.issue(ctx, t, old, &want)
	if err != nil {
		return nil, err
	}
	return o.minted(&want, v, false), nil
}

// same reports whether two homes could be one instance. A token with none may go to any.
func (h *home) same(other *home) bool {
	return h == nil || other == nil || h.UUID != "" && h.UUID == other.UUID || h.Created.Equal(other.Created)
}

// nameTaken names the instance as it is called now. owner is nil if that is gone.
func nameTaken(e *entry, owner *api.Instance) error {
	was := label(e.Home.Project, e.Home.Instance)
	if owner == nil {
		return fault.New(fault.Usage, "the name %q %w: %s, as it was before it was deleted", e.Name, ErrNameTaken, was).
			Next("add --replace to revoke that identity, or run `tokenjoin sweep --revoke-orphans`")
	}
	now := label(owner.Project, owner.Name)
	described := now
	if now != was {
		described += ", which was " + was + " at the time"
	}
	return fault.New(fault.Usage, "the name %q %w: %s", e.Name, ErrNameTaken, described).
		Next("give this client another name with --name, or add --replace to take the name and lock %s out", now)
}

// omitsRightsOf reports whether e's request named no rights, where that of old did. It is then no repeat of that
// request, and may have been meant to get full rights. old may be nil.
func (e *entry) omitsRightsOf(old *entry) bool { return e.Inherited && old != nil && !old.Inherited }

// again hands out a token of ours that is still pending. Its deadline stays.
func (o *Operator) again(ctx context.Context, e, want *entry, v *voucher) (*operator.Minted, error) {
	if !want.grants(e.Restricted, e.Projects) || want.omitsRightsOf(e) {
		return nil, fault.New(fault.Usage, "%q %w", e.Name, ErrOtherRights).
			Next("give the same --projects or --restricted as before, or add --replace to cancel that one")
	}
	moved, readdressed := want.Home != nil && (e.Home == nil || e.Home.Place != want.Home.Place), len(want.Addresses) > 0 && !slices.Equal(e.Addresses, want.Addresses)
	change := func(e *entry) {
		if moved {
			e.Home = want.Home
		}
		if readdressed {
			e.Addresses = want.Addresses
		}
	}
	if moved || readdressed {
		if err := o.amend(ctx, e, change); err != nil {
			return nil, err
		}
	}
	return o.minted(e, v, true), nil
}

// borrow hands out a pending token that something else has made. It gets no entry, and so is never cancelled.
func (o *Operator) borrow(ctx context.Context, seen, want *entry, v *voucher) (*operator.Minted, error) {
	if now, err := o.latest(ctx, want.Name); err != nil {
		return nil, err
	} else if now != nil && (seen == nil || now.ID != seen.ID || now.Operation != seen.Operation) {
		return nil, errOvertaken // it is the token of a mint that began after the survey
	}
	if r := v.Metadata.Request; !want.grants(r.Restricted, r.Projects) {
		return nil, fault.New(fault.Usage, "%q %w", want.Name, ErrOtherRights).
			Next("cancel it with `%s`", o.command("", "config", "trust", "revoke-token", o.at(want.Name)))
	}
	o.log.Warn(fmt.Sprintf("%s has a pending token that tokenjoin did not mint; that one is used, and --ttl does not apply to it", want.Name))
	want.Generation, want.Operation, want.Expires = 0, v.ID, v.Metadata.Expires
	return o.minted(want, v, true), nil
}

func (o *Operator) minted(e *entry, v *voucher, reused bool) *operator.Minted {
	return &operator.Minted{
		Token: v.text(e.Addresses), Expires: e.Expires, Reused: reused, Rights: e.describe(), Tracker: &tracker{o, e},
	}
}
