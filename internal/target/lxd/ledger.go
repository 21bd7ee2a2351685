package lxd

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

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

// entry is the note of one join. Nothing is cancelled or revoked that no entry names. It holds no secret, and
// its JSON form is stored on users' servers.
type entry struct {
	Name string `json:"name"`
	// Generation grows whenever the name gets a new token. Whoever creates its profile may mint that token.
	Generation int `json:"generation"`
	// ID tells an entry from a later one in its profile, since generations start again once a name has none.
	ID string `json:"id"`

	Restricted bool     `json:"restricted,omitempty"`
	Projects   []string `json:"projects,omitempty"`
	Addresses  []string `json:"addresses,omitempty"`
	Home       *home    `json:"instance,omitempty"`

	Minted  time.Time `json:"minted"`
	Expires time.Time `json:"expires"`
	// Member and PID are the daemon that holds the token, in memory only.
	Member string `json:"member,omitempty"`
	PID    int    `json:"pid"`

	// Operation and Digest are empty until the token exists. Earlier has the digests of those that it replaces.
	Operation string   `json:"operation,omitempty"`
	Digest    string   `json:"digest,omitempty"`
	Earlier   []string `json:"earlier,omitempty"`
	// Fingerprint is the client's certificate as last seen, or nobody.
	Fingerprint string `json:"fingerprint,omitempty"`
}

// nobody marks an entry whose token is dead and has no client. One that takes the name later is not ours.
const nobody = "none"

// home is the instance that a token was made for.
type home struct {
	Place
	UUID    string    `json:"uuid,omitempty"`
	Created time.Time `json:"created"`
}

// is recognises the instance after a rename or a move, and tells it from a later one of the same name. One on a
// cluster member that is down is listed by its name alone.
func (h *home) is(inst *api.Instance) bool {
	if inst.CreatedAt.IsZero() {
		return inst.Project == h.Project && inst.Name == h.Instance
	}
	return h.UUID != "" && h.UUID == inst.Config["volatile.uuid"] || h.Created.Equal(inst.CreatedAt)
}

// entryPrefix hides the name, which may hold what a profile's may not.
func entryPrefix(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("join-%x-", sum[:10])
}

func (e *entry) profile() string { return entryPrefix(e.Name) + strconv.Itoa(e.Generation) }

// content is all in the description. To read one profile's config, LXD 5.0 loads that of every profile.
func (e *entry) content() api.ProfilePut {
	data, _ := json.Marshal(e) // cannot fail for these types
	return api.ProfilePut{Description: string(data)}
}

// decodeEntry returns nil for a profile that tokenjoin did not write.
func decodeEntry(profile api.Profile) *entry {
	e := new(entry)
	if json.Unmarshal([]byte(profile.Description), e) != nil || e.profile() != profile.Name {
		return nil
	}
	return e
}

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
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Or(cmp.Compare(a.Name, b.Name), a.Generation-b.Generation) })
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

// newest returns a name's highest generation, or 0.
func (o *Operator) newest(ctx context.Context, name string) (highest int, err error) {
	profiles, err := o.ledgerProfiles(ctx)
	prefix := entryPrefix(name)
	for _, profile := range profiles {
		if number, ok := strings.CutPrefix(profile, prefix); ok {
			generation, _ := strconv.Atoi(number)
			highest = max(highest, generation)
		}
	}
	return highest, err
}

// latest returns a name's newest entry, or nil.
func (o *Operator) latest(ctx context.Context, name string) (*entry, error) {
	for {
		generation, err := o.newest(ctx, name)
		if err != nil || generation == 0 {
			return nil, err
		}
		newest := &entry{Name: name, Generation: generation}
		var profile api.Profile
		if err := o.get(ctx, o.entryPath(newest), &profile); status(err) == http.StatusNotFound {
			continue // replaced or removed since it was listed
		} else if err != nil {
			return nil, err
		}
		if e := decodeEntry(profile); e != nil {
			return e, nil
		}
		return nil, fault.New(fault.Refused, "the record of %q has been edited, and makes no sense", name).
			Next("remove it with `%s`", o.command(o.ledger, "profile", "delete", o.at(newest.profile())))
	}
}

// reread returns an entry as it is stored now, or fails with errOvertaken if it is gone.
func (o *Operator) reread(ctx context.Context, e *entry) (*entry, error) {
	var profile api.Profile
	if err := o.get(ctx, o.entryPath(e), &profile); err != nil && status(err) != http.StatusNotFound {
		return nil, err
	}
	if stored := decodeEntry(profile); stored != nil && stored.ID == e.ID {
		return stored, nil
	}
	return nil, errOvertaken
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
	newest, err := o.newest(ctx, e.Name)
	if err == nil && newest != e.Generation {
		return errOvertaken
	}
	return err
}

// amend changes an entry, here and on the server, or fails with errOvertaken if it is gone.
func (o *Operator) amend(ctx context.Context, e *entry, change func(*entry)) error {
	change(e)
	stored, err := o.reread(ctx, e)
	if err != nil {
		return err
	}
	change(stored)
	if err := o.do(ctx, http.MethodPut, o.entryPath(e), stored.content(), nil); status(err) != http.StatusNotFound {
		return err
	}
	return errOvertaken
}

// strike removes an entry that may be gone already.
func (o *Operator) strike(ctx context.Context, e *entry) error {
	if _, err := o.reread(ctx, e); errors.Is(err, errOvertaken) {
		return nil
	} else if err != nil {
		return err
	}
	return o.remove(ctx, o.entryPath(e))
}

// closeLedger removes the project once it holds no entry. The server refuses if one has come since.
func (o *Operator) closeLedger(ctx context.Context) {
	if names, _ := o.ledgerProfiles(ctx); slices.Equal(names, []string{"default"}) {
		_ = o.remove(ctx, "/1.0/projects/"+o.ledger)
	}
}
