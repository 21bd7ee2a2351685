package lxd

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/canonical/lxd/shared/api"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

const (
	ledgerProject     = "tokenjoin"
	spareLedger       = "tokenjoin-ledger"
	ledgerDescription = "tokenjoin's record of its joins"
	// closedAlias and an anchor's fingerprint name the mark that says that the anchor may go at any moment.
	closedAlias = "closed-"
	// anchorTries last about a second, which is how long a rival gets to add an anchor.
	anchorTries = 12
)

// ledgerState is what the project holds.
type ledgerState struct {
	exists  bool
	anchors []string
	index
}

func (x index) closed(anchor string) bool { return slices.Contains(x, closedAlias+anchor) }

func (x index) empty() bool {
	return !slices.ContainsFunc(x, func(alias string) bool { return strings.HasPrefix(alias, entryAlias) })
}

// open returns an anchor that takes new entries, or "".
func (l ledgerState) open() string {
	if i := slices.IndexFunc(l.anchors, func(anchor string) bool { return !l.closed(anchor) }); i >= 0 {
		return l.anchors[i]
	}
	return ""
}

// findLedger chooses the project, once, and returns it if it exists. A user's own of the usual name will not
// do: whoever may write there could forge an entry, and have a sweep mint for it.
func (o *Operator) findLedger(ctx context.Context) (*api.Project, error) {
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
		case lxdapi.Status(err) == http.StatusNotFound:
			free = cmp.Or(free, name)
		case err != nil:
			return nil, err
		// A project without that feature shows the default one's aliases.
		case project.Description == ledgerDescription && project.Config["features.images"] == "true":
			o.ledger = name
			return &project, nil
		}
	}
	if o.ledger = free; free == "" {
		return nil, fault.New(fault.Refused, "the projects %s and %s are both someone else's, and tokenjoin needs one for its records", ledgerProject, spareLedger).
			Next("rename one of them")
	}
	return nil, nil
}

func (o *Operator) readLedger(ctx context.Context) (l ledgerState, err error) {
	project, err := o.findLedger(ctx)
	if l.exists = project != nil; l.exists {
		for _, url := range project.UsedBy {
			if strings.HasPrefix(url, "/1.0/images/") && !strings.HasPrefix(url, "/1.0/images/aliases/") {
				l.anchors = append(l.anchors, lxdapi.LastName(url))
			}
		}
		l.index, err = o.index(ctx)
	}
	o.anchor = l.open()
	return l, err
}

// openLedger returns the anchor for a new entry, or fails with errOvertaken.
func (o *Operator) openLedger(ctx context.Context) (string, error) {
	if o.anchor != "" {
		return o.anchor, nil
	}
	project := api.ProjectsPost{Name: o.ledger}
	project.Description = ledgerDescription
	project.Config = map[string]string{"features.images": "true", "features.profiles": "true", "features.storage.volumes": "false"}
	err := o.do(ctx, http.MethodPost, "/1.0/projects", project, nil)
	if err == nil {
		return o.addAnchor(ctx)
	} else if !taken(err) {
		return "", err
	}
	// Whoever made the project is likely adding an anchor. A second would be clutter, but do no harm.
	for try := range anchorTries {
		if err := contend(ctx, try); err != nil {
			return "", err
		}
		if l, err := o.readLedger(ctx); err != nil || o.anchor != "" {
			return o.anchor, err
		} else if !l.exists {
			return "", errOvertaken
		}
	}
	return o.addAnchor(ctx)
}

// closeLedger removes the project once it holds no entry.
//
// An anchor takes its aliases with it, and a mint may be adding one. So each side writes before it looks: we mark
// the anchor and then look for entries, and a mint enters and then looks for the mark. At least one sees the
// other and gives way. A mark is never taken back, since someone else may be acting on it.
func (o *Operator) closeLedger(ctx context.Context) {
	l, err := o.readLedger(ctx)
	if err != nil || !l.exists || !l.empty() {
		return
	}
	for _, anchor := range l.anchors {
		_ = o.addAlias(ctx, closedAlias+anchor, anchor, "")
	}
	x, err := o.index(ctx)
	if err != nil || !x.empty() {
		return
	}
	for _, anchor := range l.anchors {
		if x.closed(anchor) {
			_ = o.await(ctx, http.MethodDelete, o.inLedger("/1.0/images/"+anchor), nil)
		}
	}
	_ = o.remove(ctx, "/1.0/projects/"+o.ledger) // refused if an anchor has come since
}
