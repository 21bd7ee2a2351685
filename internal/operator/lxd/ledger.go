package lxd

import (
	"cmp"
	"context"
	"errors"
	"net/http"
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
const entryAlias = "join-"

// errOvertaken means that another operator has acted on the same name, which must be looked at again.
var errOvertaken = errors.New("another mint or sweep is at work on that name")

func (o *Operator) inLedger(path string) string { return path + "?project=" + o.ledger }

func (o *Operator) entryPath(e *entry) string { return o.inLedger("/1.0/images/aliases/" + e.alias()) }

// entries lists the ledger by name, and then oldest first. The server reads an image's aliases in one query,
// where a list of aliases takes it several for each.
func (o *Operator) entries(ctx context.Context) ([]*entry, error) {
	if project, err := o.findLedger(ctx); project == nil {
		return nil, err
	}
	var images []api.Image
	if err := o.get(ctx, o.inLedger("/1.0/images")+"&recursion=1", &images); err != nil && lxdapi.Status(err) != http.StatusNotFound {
		return nil, err
	}
	var entries []*entry
	for _, image := range images {
		for _, alias := range image.Aliases {
			if e := decodeEntry(alias.Name, alias.Description); e != nil {
				entries = append(entries, e)
			}
		}
	}
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Or(cmp.Compare(a.Name, b.Name), a.Generation-b.Generation) })
	return entries, nil
}

// index is the names of the ledger's aliases at one moment.
type index []string

func (o *Operator) index(ctx context.Context) (names index, err error) {
	if err := o.get(ctx, o.inLedger("/1.0/images/aliases"), &names); err != nil && lxdapi.Status(err) != http.StatusNotFound {
		return nil, err
	}
	for i, url := range names {
		names[i] = lxdapi.LastName(url)
	}
	return names, nil
}

// newest returns a name's highest generation, or 0.
func (x index) newest(name string) (highest int) {
	prefix := entryPrefix(name)
	for _, alias := range x {
		if number, ok := strings.CutPrefix(alias, prefix); ok {
			generation, _ := strconv.Atoi(number)
			highest = max(highest, generation)
		}
	}
	return highest
}

// latest returns a name's newest entry, or nil.
func (o *Operator) latest(ctx context.Context, name string) (*entry, error) {
	for {
		l, err := o.readLedger(ctx)
		newest := &entry{Name: name, Generation: l.newest(name)}
		if err != nil || newest.Generation == 0 {
			return nil, err
		}
		var alias api.ImageAliasesEntry
		if err := o.get(ctx, o.entryPath(newest), &alias); lxdapi.Status(err) == http.StatusNotFound {
			continue // replaced or removed since it was listed
		} else if err != nil {
			return nil, err
		}
		if e := decodeEntry(alias.Name, alias.Description); e != nil {
			return e, nil
		}
		return nil, fault.New(fault.Refused, "the record of %q has been edited, and makes no sense", name).
			Next("remove it with `%s`", o.command(o.ledger, "image", "alias", "delete", o.at(newest.alias())))
	}
}

// reread returns an entry as it is stored now, and its anchor, or fails with errOvertaken if it is gone.
func (o *Operator) reread(ctx context.Context, e *entry) (stored *entry, anchor string, err error) {
	var alias api.ImageAliasesEntry
	if err := o.get(ctx, o.entryPath(e), &alias); err != nil && lxdapi.Status(err) != http.StatusNotFound {
		return nil, "", err
	}
	if stored := decodeEntry(alias.Name, alias.Description); stored != nil && stored.ID == e.ID {
		return stored, alias.Target, nil
	}
	return nil, "", errOvertaken
}

// enter creates e as the successor of old, which may be nil, or fails with errOvertaken. After any failure the
// entry may exist.
func (o *Operator) enter(ctx context.Context, old, e *entry) error {
	anchor, err := o.openLedger(ctx)
	if err != nil {
		return err
	}
	e.Minted = o.now().Truncate(time.Second)
	if err := o.addAlias(ctx, e.alias(), anchor, e.description()); taken(err) || vanished(err) {
		return errOvertaken
	} else if err != nil {
		return err
	}
	// If old is gone, a rival may have counted to another generation. If it has got its token, it was only slow.
	if old != nil {
		if stored, _, err := o.reread(ctx, old); err != nil {
			return err
		} else if stored.Operation != old.Operation {
			return errOvertaken
		}
	}
	x, err := o.leads(ctx, e)
	if err == nil && x.closed(anchor) {
		return errOvertaken
	}
	return err
}

func (o *Operator) addAlias(ctx context.Context, name, anchor, description string) error {
	alias := map[string]string{"name": name, "target": anchor, "description": description}
	return o.do(ctx, http.MethodPost, o.inLedger("/1.0/images/aliases"), alias, nil)
}

func taken(err error) bool {
	return lxdapi.Status(err) == http.StatusConflict || says(err, "already exists", "unique constraint")
}

// vanished recognises what a server says when the project or the anchor goes before or during a request.
func vanished(err error) bool {
	return lxdapi.Status(err) == http.StatusNotFound || says(err, "not found", "constraint failed")
}

// leads fails with errOvertaken unless e is its name's newest entry, and returns the index that shows it.
func (o *Operator) leads(ctx context.Context, e *entry) (index, error) {
	x, err := o.index(ctx)
	if err == nil && x.newest(e.Name) != e.Generation {
		return nil, errOvertaken
	}
	return x, err
}

// amend changes an entry, here and on the server, or fails with errOvertaken if it is gone.
func (o *Operator) amend(ctx context.Context, e *entry, change func(*entry)) error {
	change(e)
	stored, anchor, err := o.reread(ctx, e)
	if err != nil {
		return err
	}
	change(stored)
	alias := api.ImageAliasesEntryPut{Target: anchor, Description: stored.description()}
	if err := o.do(ctx, http.MethodPut, o.entryPath(e), alias, nil); lxdapi.Status(err) != http.StatusNotFound {
		return err
	}
	return errOvertaken
}

// strike removes an entry that may be gone already.
func (o *Operator) strike(ctx context.Context, e *entry) error {
	if _, _, err := o.reread(ctx, e); errors.Is(err, errOvertaken) {
		return nil
	} else if err != nil {
		return err
	}
	return o.remove(ctx, o.entryPath(e))
}
