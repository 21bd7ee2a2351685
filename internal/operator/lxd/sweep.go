package lxd

import (
	"cmp"
	"context"
	"errors"
	"net/url"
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
	*Operator
	SweepRequest
	trust *trustStore
	// byUUID finds most homes without a search through instances.
	instances []*api.Instance
	byUUID    map[string]*api.Instance
	// copies holds the LXD tokens by their digests.
	copies  map[string][]sighting
	tickets []sighting
	// spared are the entries that were pending when the sweep chose what to end. It leaves them so, unless they join.
	spared map[*entry]bool
	// gone are the copies that have been unset and read back together.
	gone map[sighting]bool
}

// Sweep reports on every join that tokenjoin has minted for, and removes what is left of spent and dead tokens.
// A failure with one join does not keep it from the others.
func (o *Operator) Sweep(ctx context.Context, req SweepRequest) ([]operator.Join, error) {
	s := &sweep{Operator: o, SweepRequest: req, byUUID: map[string]*api.Instance{}, copies: map[string][]sighting{}, spared: map[*entry]bool{}}
	entries, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	// The tokens to end go first and together, so that one wait covers every client that was just getting in.
	doomed := map[*entry]bool{}
	var ending []*entry
	for i, e := range entries {
		replaced := i+1 < len(entries) && entries[i+1].Name == e.Name
		if state := s.trust.state(e); s.spared[e] {
			continue
		} else if replaced || state == operator.Expired || state == operator.Pending && e.Operation != "" && s.orphaned(e) {
			doomed[e], ending = slices.ContainsFunc(s.trust.vouchersOf(e), (*voucher).running), append(ending, e)
		} else if state == operator.Pending {
			s.spared[e] = true
		}
	}
	if !s.DryRun {
		if s.trust, err = s.end(ctx, s.trust, ending...); err != nil {
			return nil, err
		}
	}
	var rows []*row
	for i, e := range entries {
		row := &row{sweep: s, Join: operator.Join{Kind: kind, Name: e.Name, Expires: e.Expires}}
		if i+1 < len(entries) && entries[i+1].Name == e.Name && !s.spared[e] {
			row.State = operator.Expired
			row.plan("remove the record of an earlier token", func() error { return s.strike(ctx, e) })
		} else {
			row.judge(ctx, e, doomed[e])
		}
		rows = append(rows, row)
	}
	for _, found := range s.tickets {
		if j, ok := s.Judge(ctx, secret.New(found.text), s.trust.now); ok && (j.State == operator.Joined || j.State == operator.Expired) {
			row := &row{sweep: s, Join: j}
			row.Name, row.Instance = cmp.Or(j.Name, found.Instance), label(found.Project, found.Instance)
			row.clear(ctx, []sighting{found})
			rows = append(rows, row)
		}
	}
	s.work(ctx, rows)
	if !s.DryRun {
		s.closeLedger(ctx)
	}
	var joins []operator.Join
	var failure error
	for _, r := range rows {
		joins, failure = append(joins, r.Join), cmp.Or(failure, r.err)
	}
	return joins, failure
}

// manyKeys is about where one listing of all instances costs less than reading each key back.
const manyKeys = 16

func (s *sweep) work(ctx context.Context, rows []*row) {
	var keys []sighting
	for _, r := range rows {
		keys = append(keys, r.keys...)
	}
	if !s.DryRun && len(keys) >= manyKeys {
		s.gone = s.unsetMany(ctx, keys)
	}
	for _, r := range rows {
		r.carryOut()
	}
}

// read takes the ledger first. What is minted after that is not this sweep's business, and an instance that is
// listed later cannot have been missed for being new.
func (s *sweep) read(ctx context.Context) (entries []*entry, err error) {
	if entries, err = s.entries(ctx); err != nil {
		return nil, err
	}
	if s.instances, err = s.Operator.instances(ctx); err != nil {
		return nil, err
	}
	for _, inst := range s.instances {
		s.byUUID[inst.Config["volatile.uuid"]] = inst
	}
	found, err := s.sightings(ctx, s.instances)
	if err != nil {
		return nil, err
	}
	for _, f := range found {
		if digest := secretDigest(f.text); digest != "" {
			s.copies[digest] = append(s.copies[digest], f)
		} else if s.Judge != nil {
			s.tickets = append(s.tickets, f)
		}
	}
	if s.trust, err = s.settled(ctx, entries...); err != nil {
		return nil, err
	}
	// A mint that was under way at the start looks abandoned after a long reading.
	for _, e := range entries {
		if e.Operation == "" {
			stored, _, err := s.reread(ctx, e)
			if err != nil && !errors.Is(err, errOvertaken) {
				return nil, err
			}
			s.spared[e] = err != nil || stored.Operation != ""
		}
	}
	return entries, nil
}

// homeOf returns nil for an entry with no instance, or whose instance is gone.
func (s *sweep) homeOf(e *entry) *api.Instance {
	if e.Home == nil {
		return nil
	} else if inst := s.byUUID[e.Home.UUID]; inst != nil && e.Home.UUID != "" {
		return inst
	} else if i := slices.IndexFunc(s.instances, e.Home.is); i >= 0 {
		return s.instances[i]
	}
	return nil
}

func (s *sweep) orphaned(e *entry) bool { return e.Home != nil && s.homeOf(e) == nil }

func (s *sweep) copiesOf(digests ...string) (found []sighting) {
	for _, digest := range digests {
		found = append(found, s.copies[digest]...)
	}
	return found
}

// restarted reports whether the daemon that held an entry's token has ended since. If it has not, the token was
// cancelled or spent on purpose, and must not come back.
func (s *sweep) restarted(ctx context.Context, e *entry) bool {
	server := s.server
	if e.Member != "" && e.Member != server.Environment.ServerName {
		server = new(api.Server)
		return s.get(ctx, "/1.0?target="+url.QueryEscape(e.Member), server) == nil && server.Environment.ServerPid != e.PID
	}
	// A daemon that starts at the same point of each boot can get the same id.
	socket, err := os.Stat(s.socket)
	return server.Environment.ServerPid != e.PID || err == nil && socket.ModTime().After(e.Minted)
}
