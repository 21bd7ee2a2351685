package lxd

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/canonical/lxd/shared/api"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// LXD has nowhere to note who made a token, for which instance, or for how long. The ledger is a project with
// one empty profile for each join. A profile outlives its instance and a restart, every operator of a cluster sees
// it, and its name can be taken only once, which is the one atomic step that the API has.
const (
	ledgerProject     = "tokenjoin"
	spareLedger       = "tokenjoin-ledger"
	ledgerDescription = "tokenjoin's record of its joins"
)

// errOvertaken means that another operator has acted on the same name, which must be looked at again.
var errOvertaken = errors.New("another mint or sweep is at work on that name")

// findLedger chooses the project, once, and then returns what it holds. A user's own of the usual name will not
// do: whoever may write there could forge an entry, and have a sweep mint for it.
func (o *Operator) findLedger(ctx context.Context) (contents []string, err error) {
	if err := o.connect(ctx); err != nil {
		return nil, err
	}
	// Incus gives a restricted client shorter lists and no error, which would look like a server with no joins.
	// Only an administrator is shown the settings, and one who comes by TLS must find an address among them.
	if c := o.server.Config; o.server.AuthUserMethod == "tls" && c["core.https_address"] == nil && c["cluster.https_address"] == nil {
		return nil, noRights("%s restricts your certificate", o.where())
	}
	names, free := []string{ledgerProject, spareLedger}, o.ledger
	if o.ledger != "" {
		names = []string{o.ledger}
	}
	for _, name := range names {
		var project api.Project
		switch err := o.get(ctx, "/1.0/projects/"+name, &project); {
		case status(err) == http.StatusNotFound:
			free = cmp.Or(free, name)
		case err != nil:
			return nil, err
		case project.Description == ledgerDescription:
			o.ledger = name
			return project.UsedBy, nil
		}
	}
	if o.ledger = free; free == "" {
		return nil, fault.New(fault.Refused, "the projects %s and %s are both someone else's, and tokenjoin needs one for its records", ledgerProject, spareLedger).
			Next("rename one of them")
	}
	return nil, nil
}

func (o *Operator) ledgerPath() string { return "/1.0/profiles?project=" + o.ledger }

func (o *Operator) entryPath(e *entry) string {
	return "/1.0/profiles/" + e.profile() + "?project=" + o.ledger
}

// entries lists the ledger by name, and then oldest first.
func (o *Operator) entries(ctx context.Context) ([]*entry, error) {
	var profiles []api.Profile
	if err := o.get(ctx, o.ledgerPath()+"&recursion=1", &profiles); err != nil && status(err) != http.StatusNotFound {
		return nil, err
	}
	var entries []*entry
	for _, profile := range profiles {
		if e := decodeEntry(profile); e != nil {
			entries = append(entries, e)
		}
	}
	slices.SortFunc(entries, compareEntries)
	return entries, nil
}

// ledgerProfiles lists the names of the ledger's profiles. The project's own list of what it holds takes the
// server one query, where a list of profiles takes it several for each.
func (o *Operator) ledgerProfiles(ctx context.Context) (names []string, err error) {
	contents, err := o.findLedger(ctx)
	for _, url := range contents {
		if name, ok := strings.CutPrefix(url, "/1.0/profiles/"); ok {
			name, _, _ = strings.Cut(name, "?")
			names = append(names, name)
		}
	}
	return names, err
}

// outlines lists a name's entries as far as their profiles' names tell, newest first.
func (o *Operator) outlines(ctx context.Context, name string) (found []*entry, err error) {
	profiles, err := o.ledgerProfiles(ctx)
	prefix := entryPrefix(name)
	for _, profile := range profiles {
		if !strings.HasPrefix(profile, prefix) {
			continue
		} else if e := outline(name, profile); e != nil {
			found = append(found, e)
		}
	}
	slices.SortFunc(found, func(a, b *entry) int { return compareEntries(b, a) })
	return found, err
}

// latest returns a name's newest entry, or nil.
func (o *Operator) latest(ctx context.Context, name string) (*entry, error) {
	for {
		found, err := o.outlines(ctx, name)
		if err != nil || len(found) == 0 {
			return nil, err
		}
		var profile api.Profile
		if err := o.get(ctx, o.entryPath(found[0]), &profile); status(err) == http.StatusNotFound {
			continue // replaced, pinned or removed since it was listed
		} else if err != nil {
			return nil, err
		}
		if e := decodeEntry(profile); e != nil {
			return e, nil
		}
		return nil, fault.New(fault.Refused, "the record of %q has been edited, and makes no sense", name).
			Next("remove it with `%s`", o.command(o.ledger, "profile", "delete", o.at(found[0].profile())))
	}
}

// reread returns an entry as it is stored now, under whichever pin, or fails with errOvertaken if it is gone.
func (o *Operator) reread(ctx context.Context, e *entry) (*entry, error) {
	at := func(place *entry) (*entry, error) {
		var profile api.Profile
		if err := o.get(ctx, o.entryPath(place), &profile); err != nil && status(err) != http.StatusNotFound {
			return nil, err
		}
		if stored := decodeEntry(profile); stored != nil && stored.ID == e.ID {
			return stored, nil
		}
		return nil, nil
	}
	if stored, err := at(e); stored != nil || err != nil {
		return stored, err
	}
	found, err := o.outlines(ctx, e.Name)
	for _, place := range found {
		if place.Generation == e.Generation && place.Pin != e.Pin {
			if stored, err := at(place); stored != nil || err != nil {
				return stored, err
			}
		}
	}
	return nil, cmp.Or(err, errOvertaken)
}

// enter creates e as the successor of old, which may be nil, or fails with errOvertaken. After any failure the
// entry may exist.
func (o *Operator) enter(ctx context.Context, old, e *entry) error {
	create := func() error {
		return o.do(ctx, http.MethodPost, o.ledgerPath(), api.ProfilesPost{Name: e.profile(), ProfilePut: e.content()}, nil)
	}
	taken := func(err error) bool {
		return status(err) == http.StatusConflict || says(err, "already exists", "unique constraint")
	}
	err := create()
	if status(err) == http.StatusNotFound {
		project := api.ProjectsPost{Name: o.ledger}
		project.Description = ledgerDescription
		project.Config = map[string]string{"features.profiles": "true", "features.images": "false", "features.storage.volumes": "false"}
		if err = o.do(ctx, http.MethodPost, "/1.0/projects", project, nil); err == nil || taken(err) {
			err = create()
		}
	}
	// The last is what a server says when the project goes during the request.
	if taken(err) || status(err) == http.StatusNotFound || says(err, "constraint failed") {
		return errOvertaken
	} else if err != nil {
		return err
	}
	// If old is gone, a rival may have counted to another generation. If it has got its token, it was only slow.
	if old != nil {
		if stored, err := o.reread(ctx, old); err != nil {
			return err
		} else if stored.Operation != old.Operation {
			return errOvertaken
		}
	}
	return o.leads(ctx, e)
}

// leads fails with errOvertaken unless e is its name's newest entry.
func (o *Operator) leads(ctx context.Context, e *entry) error {
	found, err := o.outlines(ctx, e.Name)
	if err != nil || len(found) == 0 || found[0].Generation != e.Generation {
		return cmp.Or(err, errOvertaken)
	}
	// A pinned one is either a rival that has finished, or e itself after a quick join.
	if found[0].Pin != "" {
		if stored, err := o.reread(ctx, e); err != nil || stored.Pin == "" {
			return cmp.Or(err, errOvertaken)
		}
	}
	return nil
}

// amend changes an entry, here and on the server, or fails with errOvertaken if it is gone.
func (o *Operator) amend(ctx context.Context, e *entry, change func(*entry)) error {
	change(e)
	stored, err := o.reread(ctx, e)
	if err != nil {
		return err
	}
	change(stored)
	if err := o.do(ctx, http.MethodPut, o.entryPath(stored), stored.content(), nil); status(err) != http.StatusNotFound {
		return err
	}
	return errOvertaken
}

// pin notes which certificate an entry's token let in. It is no error if another operator has come first.
func (o *Operator) pin(ctx context.Context, e *entry, fingerprint string) error {
	if e.Pin == pinOf(fingerprint) {
		return nil
	}
	stored, err := o.reread(ctx, e)
	if e.Pin = pinOf(fingerprint); err == nil && stored.Pin != e.Pin {
		if err = o.do(ctx, http.MethodPost, o.entryPath(stored), api.ProfilePost{Name: e.profile()}, nil); err != nil {
			// A server has no one answer for a profile that has just gone.
			if now, again := o.reread(ctx, stored); errors.Is(again, errOvertaken) || again == nil && now.Pin != stored.Pin {
				return nil
			}
		}
	}
	if errors.Is(err, errOvertaken) {
		return nil
	}
	return err
}

// strike removes an entry that may be gone already.
func (o *Operator) strike(ctx context.Context, e *entry) error {
	for {
		stored, err := o.reread(ctx, e)
		if errors.Is(err, errOvertaken) {
			return nil
		} else if err != nil {
			return err
		}
		// One that is missing now may only have been pinned.
		if err := o.do(ctx, http.MethodDelete, o.entryPath(stored), nil, nil); status(err) != http.StatusNotFound {
			return err
		}
	}
}

// closeLedger removes the project once it holds no entry. The server refuses if one has come since.
func (o *Operator) closeLedger(ctx context.Context) {
	if names, _ := o.ledgerProfiles(ctx); slices.Equal(names, []string{"default"}) {
		_ = o.remove(ctx, "/1.0/projects/"+o.ledger)
	}
}
