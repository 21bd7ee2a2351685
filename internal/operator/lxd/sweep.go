package lxd

import (
	"cmp"
	"context"
	"os"
	"slices"
	"time"

	"github.com/canonical/lxd/shared/api"

	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// SweepRequest is what a sweep may do.
type SweepRequest struct {
	DryRun, RevokeOrphans bool
	// Judge says where a ticket for another kind of server stands. It reports false for what is no ticket.
	Judge func(ctx context.Context, text secret.Value, now time.Time) (operator.Join, bool)
}

// sweep is one pass over a server. It reads everything once, so that its cost grows only as the joins do.
type sweep struct {
	*session
	SweepRequest
	trust *trustStore
	// byUUID finds most owners without a search through instances.
	instances []api.Instance
	byUUID    map[string]*api.Instance
	// copies holds the LXD tokens by their digests.
	copies  map[string][]tokenLocation
	tickets []tokenLocation
	// spared are the records that were pending when the sweep chose what to end. It leaves them so, unless they join.
	spared map[*record]bool
	// gone are the copies that have been unset and read back together.
	gone map[tokenLocation]bool
}

// Sweep reports on every join that tokenjoin has minted for, and removes what is left of spent and dead tokens.
// A failure with one join does not keep it from the others.
func (o *Operator) Sweep(ctx context.Context, req SweepRequest) ([]operator.Join, error) {
	started, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	s := &sweep{
		session: started, SweepRequest: req,
		byUUID: map[string]*api.Instance{}, copies: map[string][]tokenLocation{}, spared: map[*record]bool{},
	}
	records, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	// The tokens to end go first and together, so that one wait covers every client that was just getting in.
	cancelled := map[*record]bool{}
	var ending []*record
	for i, r := range records {
		replaced := i+1 < len(records) && records[i+1].Name == r.Name
		if state := s.trust.state(r); s.spared[r] {
			continue
		} else if replaced || state == operator.Expired ||
			state == operator.Pending && r.Operation != "" && s.orphaned(r) {
			cancelled[r] = slices.ContainsFunc(s.trust.tokensOf(r), (*tokenOperation).running)
			ending = append(ending, r)
		} else if state == operator.Pending {
			s.spared[r] = true
		}
	}
	if !s.DryRun {
		if s.trust, err = s.end(ctx, s.trust, ending...); err != nil {
			return nil, err
		}
	}
	var items []*sweepItem
	for i, r := range records {
		it := &sweepItem{sweep: s, Join: operator.Join{Kind: kind, Name: r.Name, Expires: r.Expires}}
		if i+1 < len(records) && records[i+1].Name == r.Name && !s.spared[r] {
			it.State = operator.Expired
			it.plan("remove the record of an earlier token", func() error { return s.deleteRecord(ctx, r) })
		} else {
			it.planFor(ctx, r, cancelled[r])
		}
		items = append(items, it)
	}
	for _, found := range s.tickets {
		j, ok := s.Judge(ctx, secret.New(found.token), s.trust.now)
		if ok && (j.State == operator.Joined || j.State == operator.Expired) {
			it := &sweepItem{sweep: s, Join: j}
			it.Name, it.Instance = cmp.Or(j.Name, found.Instance), label(found.Project, found.Instance)
			it.clear(ctx, []tokenLocation{found})
			items = append(items, it)
		}
	}
	s.work(ctx, items)
	if !s.DryRun {
		s.closeLedger(ctx)
	}
	var joins []operator.Join
	var failure error
	for _, it := range items {
		joins, failure = append(joins, it.Join), cmp.Or(failure, it.err)
	}
	return joins, failure
}

// manyKeys is about where one listing of all instances costs less than reading each key back.
const manyKeys = 16

func (s *sweep) work(ctx context.Context, items []*sweepItem) {
	var keys []tokenLocation
	for _, it := range items {
		keys = append(keys, it.keys...)
	}
	if !s.DryRun && len(keys) >= manyKeys {
		s.gone = s.unsetMany(ctx, keys)
	}
	for _, it := range items {
		it.carryOut()
	}
}

// read takes the ledger first. What is minted after that is not this sweep's business, and an instance that is
// listed later cannot have been missed for being new.
func (s *sweep) read(ctx context.Context) (records []*record, err error) {
	if records, err = s.records(ctx); err != nil {
		return nil, err
	}
	if s.instances, err = s.Operator.instances(ctx); err != nil {
		return nil, err
	}
	for i, inst := range s.instances {
		s.byUUID[inst.Config["volatile.uuid"]] = &s.instances[i]
	}
	found, err := s.tokenLocations(ctx, s.instances)
	if err != nil {
		return nil, err
	}
	for _, f := range found {
		if digest := secretDigest(f.token); digest != "" {
			s.copies[digest] = append(s.copies[digest], f)
		} else if s.Judge != nil {
			s.tickets = append(s.tickets, f)
		}
	}
	if s.trust, err = s.settledTrust(ctx, records...); err != nil {
		return nil, err
	}
	// A mint that was under way at the start looks abandoned after a long reading.
	for _, r := range records {
		if r.Operation == "" {
			stored, _, err := s.reread(ctx, r)
			if unlessGone(err) != nil {
				return nil, err
			}
			s.spared[r] = err != nil || stored.Operation != ""
		}
	}
	return records, nil
}

// ownerOf returns nil for a record with no instance, or whose instance is gone.
func (s *sweep) ownerOf(r *record) *api.Instance {
	if r.Owner == nil {
		return nil
	} else if inst := s.byUUID[r.Owner.UUID]; inst != nil && r.Owner.UUID != "" {
		return inst
	}
	return r.Owner.among(s.instances)
}

func (s *sweep) orphaned(r *record) bool { return r.Owner != nil && s.ownerOf(r) == nil }

func (s *sweep) copiesOf(digests ...string) (found []tokenLocation) {
	for _, digest := range digests {
		found = append(found, s.copies[digest]...)
	}
	return found
}

// restarted reports whether the daemon that held a record's token has ended since. If it has not, the token was
// cancelled or spent on purpose, and must not come back.
func (s *sweep) restarted(ctx context.Context, r *record) bool {
	server := s.server
	if r.Member != "" && r.Member != server.Environment.ServerName {
		member, err := s.readServer(ctx, r.Member)
		return err == nil && member.Environment.ServerPid != r.PID
	}
	// A daemon that starts at the same point of each boot can get the same id.
	socket, err := os.Stat(s.socket)
	return server.Environment.ServerPid != r.PID || err == nil && socket.ModTime().After(r.Minted)
}
