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
	// Addresses take the place of those that the server lists.
	Addresses []string
	TTL       time.Duration
	// Replace first revokes what tokenjoin has made for the name.
	Replace bool
}

// Mint returns the name's pending token, or none if the name has joined, or else a new one.
func (o *Operator) Mint(ctx context.Context, req MintRequest) (*operator.Minted, error) {
	want, err := o.plan(ctx, req)
	if err == nil && req.Replace {
		err = o.Revoke(ctx, want.Name)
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
	want := &entry{
		Name: req.Name, Restricted: req.Restricted || len(req.Projects) > 0,
		Projects: sorted(req.Projects), Addresses: pinned.Addresses(defaultPort, req.Addresses),
	}
	if req.Place != nil {
		want.Name = cmp.Or(want.Name, req.Place.Instance)
	}
	if want.Name == "" || len(want.Name) > 255 || want.Name[0] == '-' || strings.ContainsFunc(want.Name, func(r rune) bool { return r == '/' || !unicode.IsPrint(r) }) {
		return nil, fault.New(fault.Usage, "the client needs a short name, with no / in it and no - at its start").Next("give --instance NAME or --name NAME")
	}
	if err := (ticket.Request{TTL: req.TTL, Addresses: req.Addresses}).Validate(); err != nil {
		return nil, err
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
		gone, err := o.homeless(ctx, old)
		if err != nil {
			return nil, err
		} else if !gone || state == operator.Joined {
			return nil, nameTaken(old, gone)
		}
		state = operator.Expired
	}
	switch stranger := t.stranger(want.Name, old); {
	case state == operator.Pending:
		return o.again(ctx, old, &want, t.vouchersOf(old)[0])
	case state == operator.Joined || len(t.named[want.Name]) > 0:
		if c := t.named[want.Name]; len(c) == 1 && !want.grants(c[0].Restricted, c[0].Projects) {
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

func nameTaken(e *entry, gone bool) error {
	taken := fault.New(fault.Usage, "the name %q %w: %s", e.Name, ErrNameTaken, label(e.Home.Project, e.Home.Instance))
	if gone {
		return fault.New(fault.Usage, "%w, as it was before it was deleted", taken).
			Next("add --replace to revoke that identity, or run `tokenjoin sweep --revoke-orphans`")
	}
	return taken.Next("give this client another with --name")
}

func (e *entry) grants(restricted bool, projects []string) bool {
	return e.Restricted == restricted && (!restricted || slices.Equal(e.Projects, sorted(projects)))
}

// again hands out a token of ours that is still pending. Its deadline stays.
func (o *Operator) again(ctx context.Context, e, want *entry, v *voucher) (*operator.Minted, error) {
	if !want.grants(e.Restricted, e.Projects) {
		return nil, fault.New(fault.Usage, "%q %w", e.Name, ErrOtherRights).Next("add --replace to cancel that one")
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
	return &operator.Minted{Token: v.text(e.Addresses), Expires: e.Expires, Reused: reused, Tracker: &tracker{o, e}}
}
