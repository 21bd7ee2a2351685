package lxd

import (
	"cmp"
	"context"
	"time"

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
	*survey
	// readAt is when the survey was complete.
	readAt time.Time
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
		copies: map[string][]tokenLocation{}, spared: map[*record]bool{},
	}
	records, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	// The tokens to end go first and together, so that one wait covers every client that was just getting in.
	cancelled, before := map[*record]bool{}, map[*record]verdict{}
	var ending []*record
	for i, r := range records {
		replaced := i+1 < len(records) && records[i+1].Name == r.Name
		before[r] = s.judge(r)
		if state := s.trust.state(r); s.spared[r] {
			continue
		} else if replaced || state == operator.Expired ||
			state == operator.Pending && r.Operation != "" && s.orphaned(r) {
			cancelled[r] = s.trust.runs(r)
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
	successors := map[string]*record{}
	for _, r := range records {
		successors[r.Succeeds] = r
	}
	var items []*sweepItem
	for i, r := range records {
		it := &sweepItem{sweep: s, Join: operator.Join{Kind: kind, Name: r.Name, Expires: r.Expires}}
		switch renamed := successors[r.ID]; {
		case i+1 < len(records) && records[i+1].Name == r.Name && !s.spared[r]:
			if next := records[i+1]; next.Rotation != nil && next.Operation == "" && s.spared[next] {
				continue // the rotation that is under way may yet fall back on it
			}
			if it.State = operator.Expired; s.trust.now.Before(r.Expires) {
				it.State = operator.Revoked
			}
			it.plan("remove the record of an earlier token", func() error { return s.deleteRecord(ctx, r) })
		case renamed != nil && r.ID != "":
			it.State = before[r].State
			it.plan("finish renaming the client to "+renamed.Name, func() error {
				_, err := s.rename(ctx, s.trust, r, nil, renamed.Name)
				return err
			})
		default:
			it.planFor(ctx, r, before[r], cancelled[r])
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
	instances, err := s.Operator.instances(ctx)
	if err != nil {
		return nil, err
	}
	found, err := s.tokenLocations(ctx, instances)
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
	t, err := s.settledTrust(ctx, records...)
	if err != nil {
		return nil, err
	}
	s.survey, s.readAt = s.newSurvey(ctx, records, t, instances), time.Now()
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

func (s *sweep) copiesOf(digests ...string) (found []tokenLocation) {
	for _, digest := range digests {
		found = append(found, s.copies[digest]...)
	}
	return found
}
