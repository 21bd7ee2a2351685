package lxd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	lxdclient "github.com/canonical/lxd/client"
	"github.com/canonical/lxd/shared/api"
)

// Version 1 of the ledger has the same names and descriptions, on the aliases of an empty image, the placeholder. An
// operator with an earlier release may add more at any time, and sees no profile.

// closedAlias and a placeholder's fingerprint name the mark that says that the image may go at any moment.
const closedAlias = "closed-"

// move is a record that is still in an alias.
type move struct {
	alias string
	// to is the record as its profile has it, or is to have it.
	to     *record
	copied bool
}

// aliasedRecords goes by the images, since the server reads an image's aliases in one query.
func (s *session) aliasedRecords(ctx context.Context) (records []*record, err error) {
	if len(s.held.placeholders) == 0 {
		return nil, nil
	}
	images, err := s.ledgers[s.ledger].images.get(ctx, func() ([]api.Image, error) {
		return list(ctx, s.Operator, s.ledger, client.GetImages)
	})
	for _, image := range images {
		for _, alias := range image.Aliases {
			if r := decodeRecord(alias.Name, alias.Description); r != nil {
				records = append(records, r)
			}
		}
	}
	return records, err
}

// merge returns the ledger as it is once the aliased records have moved. One that has no copy yet is newer than its
// name's profiles, which its mint did not see when it counted generations.
func merge(records, aliased []*record) ([]*record, []move) {
	copies, newest := map[[2]string]*record{}, map[string]int{}
	for _, r := range records {
		copies[[2]string{r.Name, r.ID}], newest[r.Name] = r, max(newest[r.Name], r.Generation)
	}
	var moves []move
	slices.SortFunc(aliased, byNameAndAge)
	for _, r := range aliased {
		if copied := copies[[2]string{r.Name, r.ID}]; copied != nil {
			moves = append(moves, move{r.entry(), copied, true})
			continue
		}
		moves, records = append(moves, move{r.entry(), r, false}), append(records, r)
		r.Generation = max(r.Generation, newest[r.Name]+1)
		newest[r.Name] = r.Generation
	}
	slices.SortFunc(records, byNameAndAge)
	return records, moves
}

// migrate moves every record to a profile, if the last reading of the project showed a placeholder. It comes before
// each write, so nothing changes or deletes a profile whose alias is left.
func (s *session) migrate(ctx context.Context) error {
	if len(s.held.placeholders) == 0 {
		return nil
	}
	migration := &s.ledgers[s.ledger].migration
	if !migration.take(ctx) {
		return errStopped()
	}
	defer migration.release()
	for try := 0; ; try++ {
		err := s.moveAll(ctx)
		if errors.Is(err, errConflict) {
			if err = backOff(ctx, min(try, editTries)); err == nil {
				continue
			}
		}
		if err != nil {
			return fmt.Errorf("cannot move all of tokenjoin's records from image aliases to profiles: %w", err)
		}
		s.removePlaceholders(ctx)
		s.held.placeholders = nil
		return nil
	}
}

func (s *session) moveAll(ctx context.Context) error {
	if err := s.findLedger(ctx); err != nil {
		return err
	}
	// A placeholder that cannot be deleted yet must not cost each write a listing of the profiles.
	if aliased, err := s.aliasedRecords(ctx); len(aliased) == 0 {
		return err
	}
	_, moves, err := s.readRecords(ctx)
	if err != nil {
		return err
	}
	for _, m := range moves {
		if err := s.moveOne(ctx, m); err != nil {
			return err
		}
	}
	return s.findLedger(ctx)
}

// moveOne makes the profile before it deletes the alias. It fails with errConflict if the ledger must be read again.
func (s *session) moveOne(ctx context.Context, m move) error {
	// Another command may have moved the record since the listing, and then removed it.
	alias, err := find(ctx, s.Operator, s.ledger, m.alias, client.GetImageAlias)
	if err != nil {
		return err
	} else if alias == nil {
		return errConflict
	}
	r := decodeRecord(alias.Name, alias.Description)
	if r == nil || r.ID != m.to.ID {
		return errConflict
	}
	if !m.copied {
		if r.Operation == "" && s.now().Sub(r.Minted).Abs() < mintLimit {
			return errConflict // its mint is about to note the token in the alias
		}
		r.Generation = m.to.Generation
		if err := s.addProfile(ctx, r); errors.Is(err, errConflict) {
			return s.blocked(ctx, r)
		} else if err != nil {
			return err
		}
	}
	return s.remove(ctx, s.ledger, m.alias, client.DeleteImageAlias)
}

// blocked returns errConflict for a record whose profile exists, unless that is one which no new reading would show.
func (s *session) blocked(ctx context.Context, r *record) error {
	profile, err := find(ctx, s.Operator, s.ledger, r.entry(), client.GetProfile)
	if err != nil {
		return err
	} else if profile != nil && decodeRecord(profile.Name, profile.Description) == nil {
		return s.senseless(r)
	}
	return errConflict
}

// removePlaceholders deletes the images if no record is left in an alias. If it fails, a later command does it.
//
// An image takes its aliases with it, and a mint of version 1 may be adding one. So each side writes before it looks:
// we mark the image and then look for records, and that mint creates its record and then looks for the mark.
func (s *session) removePlaceholders(ctx context.Context) {
	for _, image := range s.held.placeholders {
		mark := api.ImageAliasesPost{ImageAliasesEntry: api.ImageAliasesEntry{Name: closedAlias + image, Target: image}}
		_ = s.do(ctx, s.ledger, func(c client) error { return c.CreateImageAlias(mark) })
	}
	aliases, err := list(ctx, s.Operator, s.ledger, client.GetImageAliasNames)
	if err != nil || !index(aliases).empty() {
		return
	}
	for _, image := range s.held.placeholders {
		if slices.Contains(aliases, closedAlias+image) {
			_ = s.await(ctx, s.ledger, func(c client) (lxdclient.Operation, error) { return c.DeleteImage(image) })
		}
	}
}
