package lxd

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	lxdclient "github.com/canonical/lxd/client"
	"github.com/canonical/lxd/shared/api"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// LXD has nowhere to note who made a token, for which instance, or for how long. The ledger is a project with
// one empty profile for each join. A profile outlives its instance and a restart, every operator of a cluster sees
// it, it keeps its project from being deleted, and its name can be taken only once, which lets one of several mints
// go ahead.

// errConflict means that another operator has acted on the same name, which must be looked at again.
var errConflict = errors.New("another mint or sweep is at work on that name")

// records lists the ledger by name, and then oldest first.
func (s *session) records(ctx context.Context) ([]*record, error) {
	if err := s.findLedger(ctx); err != nil {
		return nil, err
	}
	records, _, err := s.readRecords(ctx)
	return records, err
}

// readRecords also returns those among the records that are still in aliases. It reads the aliases first, so that a
// record which is moved meanwhile is not missed.
func (s *session) readRecords(ctx context.Context) (records []*record, moves []move, err error) {
	aliased, err := s.aliasedRecords(ctx)
	if err != nil || !s.held.exists {
		return nil, nil, err
	}
	profiles, err := s.ledgers[s.ledger].profiles.get(ctx, func() ([]api.Profile, error) {
		return list(ctx, s.Operator, s.ledger, client.GetProfiles)
	})
	if err != nil {
		return nil, nil, err
	}
	for _, profile := range profiles {
		if r := decodeRecord(profile.Name, profile.Description); r != nil {
			records = append(records, r)
		}
	}
	records, moves = merge(records, aliased)
	return records, moves, nil
}

func byNameAndAge(a, b *record) int {
	return cmp.Or(cmp.Compare(a.Name, b.Name), a.Generation-b.Generation)
}

// latest returns a name's newest record, or nil.
func (s *session) latest(ctx context.Context, name string) (*record, error) {
	for {
		if err := s.findLedger(ctx); err != nil {
			return nil, err
		} else if len(s.held.placeholders) > 0 {
			return s.lastMatching(ctx, func(r *record) bool { return r.Name == name })
		}
		newest := &record{Name: name, Generation: s.held.newest(name)}
		if newest.Generation == 0 {
			return nil, nil
		}
		profile, err := find(ctx, s.Operator, s.ledger, newest.entry(), client.GetProfile)
		if err != nil {
			return nil, err
		} else if profile == nil {
			continue // replaced or removed since it was listed
		} else if r := decodeRecord(profile.Name, profile.Description); r != nil {
			return r, nil
		}
		return nil, s.senseless(newest)
	}
}

func (s *session) senseless(r *record) error {
	return fault.New(fault.Refused, "the record of %q has been edited, and makes no sense", r.Name).
		Next("remove it with `%s`", s.command(s.ledger, "profile", "delete", s.at(r.entry())))
}

// lastMatching looks through the whole ledger, as it takes to find a record that may still be in an alias.
func (s *session) lastMatching(ctx context.Context, match func(*record) bool) (*record, error) {
	records, _, err := s.readRecords(ctx)
	for _, r := range slices.Backward(records) {
		if match(r) {
			return r, nil
		}
	}
	return nil, err
}

// reread returns a record as it is stored now, and its ETag, or fails with errConflict if it is gone.
func (s *session) reread(ctx context.Context, r *record) (stored *record, etag string, err error) {
	err = s.do(ctx, s.ledger, func(c client) error {
		profile, tag, err := c.GetProfile(r.entry())
		if err == nil {
			stored, etag = decodeRecord(profile.Name, profile.Description), tag
		}
		return err
	})
	switch {
	case stored != nil && stored.ID == r.ID:
		return stored, etag, nil
	case err != nil && !gone(err):
		return nil, "", err
	}
	stored, err = nil, nil
	if len(s.held.placeholders) > 0 {
		stored, err = s.lastMatching(ctx, func(other *record) bool { return other.Name == r.Name && other.ID == r.ID })
	}
	if stored == nil {
		return nil, "", cmp.Or(err, errConflict)
	}
	return stored, "", nil
}

// gone reports whether the server says, in any of its ways, that a profile or its project does not exist.
func gone(err error) bool { return errors.Is(lxdapi.Cause(err), lxdapi.ErrGone) }

// createRecord stores r as the successor of old, which may be nil, or fails with errConflict. After any failure the
// record may exist.
func (s *session) createRecord(ctx context.Context, old, r *record) error {
	if err := s.openLedger(ctx); err != nil {
		return err
	}
	r.Minted = s.now().Truncate(time.Second)
	if err := s.addProfile(ctx, r); err != nil {
		return err
	}
	// If old is gone, another mint may have counted to another generation. If it has got its token, it was only slow.
	if old != nil {
		if stored, _, err := s.reread(ctx, old); err != nil || stored.Operation != old.Operation {
			return cmp.Or(err, errConflict)
		}
	}
	_, err := s.checkNewest(ctx, r)
	return err
}

// addProfile fails with errConflict if the name is taken, or the ledger has been closed.
func (s *session) addProfile(ctx context.Context, r *record) error {
	profile := api.ProfilesPost{Name: r.entry(), ProfilePut: api.ProfilePut{Description: r.description()}}
	err := s.do(ctx, s.ledger, func(c client) error { return c.CreateProfile(profile) })
	if errors.Is(lxdapi.Cause(err), lxdapi.ErrExists) || gone(err) {
		return errConflict
	}
	return err
}

// checkNewest fails with errConflict unless r is its name's newest record, and returns the index that shows it.
func (s *session) checkNewest(ctx context.Context, r *record) (index, error) {
	if err := s.findLedger(ctx); err != nil {
		return nil, err
	}
	newest := s.held.newest(r.Name)
	if len(s.held.placeholders) > 0 {
		last, err := s.lastMatching(ctx, func(other *record) bool { return other.Name == r.Name })
		if last == nil {
			return nil, cmp.Or(err, errConflict)
		}
		newest = last.Generation
	}
	if newest != r.Generation {
		return nil, errConflict
	}
	return s.held.index, nil
}

// updateRecord changes a record, here and on the server, or fails with errConflict if it is gone.
func (s *session) updateRecord(ctx context.Context, r *record, change func(*record)) error {
	change(r)
	if err := s.migrate(ctx); err != nil {
		return err
	}
	for range editTries {
		stored, etag, err := s.reread(ctx, r)
		if err != nil {
			return err
		}
		change(stored)
		err = s.await(ctx, s.ledger, func(c client) (lxdclient.Operation, error) {
			return c.UpdateProfile(r.entry(), api.ProfilePut{Description: stored.description()}, etag)
		})
		if gone(err) {
			return errConflict
		} else if lxdapi.Status(err) != http.StatusPreconditionFailed {
			return err
		}
	}
	return errKeptChanging()
}

// deleteRecord removes a record that may be gone already.
func (s *session) deleteRecord(ctx context.Context, r *record) error {
	if err := s.migrate(ctx); err != nil {
		return err
	}
	if _, _, err := s.reread(ctx, r); err != nil {
		return unlessGone(err)
	}
	if err := s.remove(ctx, s.ledger, r.entry(), client.DeleteProfile); !gone(err) {
		return err
	}
	return nil
}

// unlessGone is for work on a record that has no point once the record is gone.
func unlessGone(err error) error {
	if errors.Is(err, errConflict) {
		return nil
	}
	return err
}
