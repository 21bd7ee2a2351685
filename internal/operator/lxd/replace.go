package lxd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// ErrSeveralClients means that a replacement does not say which of an instance's clients it is for.
var ErrSeveralClients = errors.New("has several clients")

// Stated is what the operator has asked for in so many words, where a MintRequest cannot tell that from a default.
type Stated struct{ Rights, Key bool }

// Inherit fills in what a request leaves open from earlier mints for its name or its instance. Every request keeps
// their rights. A replacement also keeps the client's name, the join's name, the key and the addresses.
func (o *Operator) Inherit(ctx context.Context, req MintRequest, stated Stated) (MintRequest, error) {
	if err := req.validate(); err != nil || stated.Rights && !req.Replace {
		return req, err
	}
	all, err := o.entries(ctx)
	if err != nil {
		return req, err
	}
	newest := map[string]*entry{}
	for _, e := range all {
		newest[e.Name] = e
	}
	all = slices.DeleteFunc(all, func(e *entry) bool { return newest[e.Name] != e })
	earlier, err := o.entriesAt(ctx, req.Place, all)
	if err != nil {
		return req, err
	}
	if req.Replace && req.Name == "" {
		if req.Name, err = nameToReplace(earlier, o.whole(*req.Place), stated); err != nil {
			return req, err
		}
	}
	if old := newest[req.name()]; old != nil {
		if req.Replace {
			req.keepDelivery(old, stated)
		}
		if slices.Contains(earlier, old) {
			earlier = nil // the rights of its other clients do not matter
		}
		earlier = append(earlier, old)
	}
	if stated.Rights || len(earlier) == 0 {
		return req, nil
	}
	t, err := o.readTrust(ctx)
	if err != nil {
		return req, err
	}
	var kept rights
	for _, e := range earlier {
		kept = kept.intersect(t.rightsOf(e))
	}
	req.Restricted, req.Projects, req.Inherited = kept.Restricted, kept.Projects, kept.Restricted
	return req, nil
}

// entriesAt picks the entries that were made for an instance, whatever it was called then. p may be nil.
func (o *Operator) entriesAt(ctx context.Context, p *Place, all []*entry) ([]*entry, error) {
	if p == nil || len(all) == 0 {
		return nil, nil
	}
	inst, err := o.mustFind(ctx, o.whole(*p))
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(all, func(e *entry) bool { return e.Home == nil || !e.Home.is(&inst.Instance) }), nil
}

// nameToReplace chooses among an instance's clients. It returns "" for the instance's own name.
func nameToReplace(clients []*entry, p Place, stated Stated) (string, error) {
	var names []string
	for _, e := range clients {
		if !stated.Key || e.Home.Key == p.Key {
			names = append(names, e.Name)
		}
	}
	if len(names) == 0 && len(clients) == 1 {
		return clients[0].Name, nil // it moves to another key
	} else if len(names) == 0 || slices.Contains(names, p.Instance) {
		return "", nil
	} else if len(names) == 1 {
		return names[0], nil
	}
	instance := label(p.Project, p.Instance)
	return "", fault.New(fault.Usage, "%s %w: %s", instance, ErrSeveralClients, strings.Join(names, ", ")).
		Next("say which one to replace with --name")
}

func (r *MintRequest) keepDelivery(old *entry, stated Stated) {
	if len(r.Addresses) == 0 {
		r.Addresses = old.Addresses
	}
	if stated.Key {
		return
	}
	r.Join = old.Join
	if r.Place != nil {
		r.Place = &Place{Project: r.Place.Project, Instance: r.Place.Instance, Key: joinKey(old.Join)}
		if old.Home != nil {
			r.Place.Key = old.Home.Key
		}
	}
}

// revokeFor ends the token and the client that want is to replace. Their entry stays until the new one exists, so
// that a replacement which fails halfway still finds the rights when it is run again.
func (o *Operator) revokeFor(ctx context.Context, want *entry) error {
	e, t, err := o.survey(ctx, want.Name)
	if err != nil || e == nil {
		return err
	}
	if t, err = o.end(ctx, t, e); err != nil {
		return err
	}
	if len(t.admitted(e)) > 0 && !e.Home.same(want.Home) {
		if inst, err := o.findHome(ctx, e.Home); err != nil {
			return err
		} else if inst != nil {
			o.log.Warn(fmt.Sprintf("revoking %q, the client of %s", e.Name, label(inst.Project, inst.Name)))
		}
	}
	if err := o.noteRights(ctx, t, e); err != nil {
		return err
	}
	if err := o.distrust(ctx, t.admitted(e)); err != nil || e.Operation == "" {
		return err
	}
	return cmp.Or(o.pin(ctx, e, nobody), o.unsetTokens(ctx, e))
}
