package lxd

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/canonical/lxd/shared/api"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// LXD has nowhere to note who made a token, for which instance, or for how long. The ledger is a project with
// one image alias for each join. An alias outlives its instance and a restart, every operator of a cluster sees
// it, and its name can be taken only once, which lets one of several mints go ahead.
const recordAlias = "join-"

// errConflict means that another operator has acted on the same name, which must be looked at again.
var errConflict = errors.New("another mint or sweep is at work on that name")

// ledgerReads are the listings of one ledger project.
type ledgerReads struct {
	images sharedRead[[]api.Image]
	names  sharedRead[[]string]
}

// records lists the ledger by name, and then oldest first. The server reads an image's aliases in one query,
// where a list of aliases takes it several for each.
func (s *session) records(ctx context.Context) (records []*record, err error) {
	if project, err := s.findLedger(ctx); project == nil {
		return nil, err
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
	slices.SortFunc(records, func(a, b *record) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), a.Generation-b.Generation)
	})
	return records, err
}

// index is the names of the ledger's aliases at one moment.
type index []string

func (s *session) index(ctx context.Context) (index, error) {
	return s.ledgers[s.ledger].names.get(ctx, func() ([]string, error) {
		return list(ctx, s.Operator, s.ledger, client.GetImageAliasNames)
	})
}

// newest returns a name's highest generation, or 0.
func (x index) newest(name string) (highest int) {
	prefix := aliasPrefix(name)
	for _, alias := range x {
		if number, ok := strings.CutPrefix(alias, prefix); ok {
			generation, _ := strconv.Atoi(number)
			highest = max(highest, generation)
		}
	}
	return highest
}

// latest returns a name's newest record, or nil.
func (s *session) latest(ctx context.Context, name string) (*record, error) {
	for {
		l, err := s.readLedger(ctx)
		newest := &record{Name: name, Generation: l.newest(name)}
		if err != nil || newest.Generation == 0 {
			return nil, err
		}
		alias, err := find(ctx, s.Operator, s.ledger, newest.alias(), client.GetImageAlias)
		if err != nil {
			return nil, err
		} else if alias == nil {
			continue // replaced or removed since it was listed
		} else if r := decodeRecord(alias.Name, alias.Description); r != nil {
			return r, nil
		}
		return nil, fault.New(fault.Refused, "the record of %q has been edited, and makes no sense", name).
			Next("remove it with `%s`", s.command(s.ledger, "image", "alias", "delete", s.at(newest.alias())))
	}
}

// reread returns a record as it is stored now, and its alias's image, or fails with errConflict if it is gone.
func (s *session) reread(ctx context.Context, r *record) (stored *record, image string, err error) {
	alias, err := find(ctx, s.Operator, s.ledger, r.alias(), client.GetImageAlias)
	if alias != nil {
		if stored := decodeRecord(alias.Name, alias.Description); stored != nil && stored.ID == r.ID {
			return stored, alias.Target, nil
		}
	}
	return nil, "", cmp.Or(err, errConflict)
}

// createRecord stores r as the successor of old, which may be nil, or fails with errConflict. After any failure the
// record may exist.
func (s *session) createRecord(ctx context.Context, old, r *record) error {
	image, err := s.openLedger(ctx)
	if err != nil {
		return err
	}
	r.Minted = s.now().Truncate(time.Second)
	err = s.addAlias(ctx, r.alias(), image, r.description())
	if cause := lxdapi.Cause(err); errors.Is(cause, lxdapi.ErrExists) || errors.Is(cause, lxdapi.ErrGone) {
		return errConflict
	} else if err != nil {
		return err
	}
	// If old is gone, another mint may have counted to another generation. If it has got its token, it was only slow.
	if old != nil {
		if stored, _, err := s.reread(ctx, old); err != nil || stored.Operation != old.Operation {
			return cmp.Or(err, errConflict)
		}
	}
	x, err := s.checkNewest(ctx, r)
	if err == nil && x.closed(image) {
		return errConflict
	}
	return err
}

func (s *session) addAlias(ctx context.Context, name, image, description string) error {
	alias := api.ImageAliasesEntry{Name: name, Target: image, Description: description}
	return s.do(ctx, s.ledger, func(c client) error {
		return c.CreateImageAlias(api.ImageAliasesPost{ImageAliasesEntry: alias})
	})
}

// checkNewest fails with errConflict unless r is its name's newest record, and returns the index that shows it.
func (s *session) checkNewest(ctx context.Context, r *record) (index, error) {
	x, err := s.index(ctx)
	if err == nil && x.newest(r.Name) != r.Generation {
		return nil, errConflict
	}
	return x, err
}

// updateRecord changes a record, here and on the server, or fails with errConflict if it is gone.
func (s *session) updateRecord(ctx context.Context, r *record, change func(*record)) error {
	change(r)
	stored, image, err := s.reread(ctx, r)
	if err != nil {
		return err
	}
	change(stored)
	alias := api.ImageAliasesEntryPut{Target: image, Description: stored.description()}
	err = s.do(ctx, s.ledger, func(c client) error { return c.UpdateImageAlias(r.alias(), alias, "") })
	if notFound(err) {
		return errConflict
	}
	return err
}

// deleteRecord removes a record that may be gone already.
func (s *session) deleteRecord(ctx context.Context, r *record) error {
	if _, _, err := s.reread(ctx, r); err != nil {
		return unlessGone(err)
	}
	return s.remove(ctx, s.ledger, r.alias(), client.DeleteImageAlias)
}

// unlessGone is for work on a record that has no point once the record is gone.
func unlessGone(err error) error {
	if errors.Is(err, errConflict) {
		return nil
	}
	return err
}
