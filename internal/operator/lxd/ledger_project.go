package lxd

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	lxdclient "github.com/canonical/lxd/client"
	"github.com/canonical/lxd/shared/api"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

const (
	ledgerProject     = "tokenjoin"
	spareLedger       = "tokenjoin-ledger"
	ledgerDescription = "tokenjoin's record of its joins"
	// closedAlias and a placeholder image's fingerprint name the mark that says that the image may go at any moment.
	closedAlias = "closed-"
	// placeholderTries last about a second, which is how long another mint gets to add a placeholder.
	placeholderTries = 12
)

// ledgerState is what the project holds.
type ledgerState struct {
	exists       bool
	placeholders []string
	index
}

func (x index) closed(image string) bool { return slices.Contains(x, closedAlias+image) }

func (x index) empty() bool {
	return !slices.ContainsFunc(x, func(alias string) bool { return strings.HasPrefix(alias, recordAlias) })
}

// open returns a placeholder that takes new records, or "".
func (l ledgerState) open() string {
	if i := slices.IndexFunc(l.placeholders, func(image string) bool { return !l.closed(image) }); i >= 0 {
		return l.placeholders[i]
	}
	return ""
}

// findLedger chooses the project, once, and returns it if it exists. A user's own of the usual name will not
// do: whoever may write there could forge a record, and have a sweep mint for it.
func (s *session) findLedger(ctx context.Context) (*api.Project, error) {
	// Incus gives a restricted client shorter lists and no error, which would look like a server with no joins.
	// Only an administrator is shown the settings, and one who comes over the network must find an address there.
	remote := s.server.AuthUserMethod == api.AuthenticationMethodTLS || s.login != nil
	if c := s.server.Config; remote && c["core.https_address"] == nil && c["cluster.https_address"] == nil {
		return nil, noRights("%s restricts your %s", s.where(), s.credential())
	}
	names, free := []string{ledgerProject, spareLedger}, s.ledger
	if s.ledger != "" {
		names = []string{s.ledger}
	}
	for _, name := range names {
		switch project, err := find(ctx, s.Operator, "", name, client.GetProject); {
		case err != nil:
			return nil, err
		case project == nil:
			free = cmp.Or(free, name)
		// A project without that feature shows the default one's aliases.
		case project.Description == ledgerDescription && project.Config["features.images"] == "true":
			s.ledger = name
			return project, nil
		}
	}
	if s.ledger = free; free == "" {
		return nil, fault.New(fault.Refused,
			"the projects %s and %s are both someone else's, and tokenjoin needs one for its records",
			ledgerProject, spareLedger).Next("rename one of them")
	}
	return nil, nil
}

func (s *session) readLedger(ctx context.Context) (l ledgerState, err error) {
	project, err := s.findLedger(ctx)
	if l.exists = project != nil; l.exists {
		for _, url := range project.UsedBy {
			if strings.HasPrefix(url, "/1.0/images/") && !strings.HasPrefix(url, "/1.0/images/aliases/") {
				l.placeholders = append(l.placeholders, lxdapi.LastName(url))
			}
		}
		l.index, err = s.index(ctx)
	}
	s.placeholder = l.open()
	return l, err
}

// openLedger returns the placeholder for a new record, or fails with errConflict.
func (s *session) openLedger(ctx context.Context) (string, error) {
	if s.placeholder != "" {
		return s.placeholder, nil
	}
	project := api.ProjectsPost{Name: s.ledger}
	project.Description = ledgerDescription
	project.Config = map[string]string{
		"features.images": "true", "features.profiles": "true", "features.storage.volumes": "false",
	}
	err := s.do(ctx, "", func(c client) error { return c.CreateProject(project) })
	if err == nil {
		return s.addPlaceholder(ctx)
	} else if !errors.Is(lxdapi.Cause(err), lxdapi.ErrExists) {
		return "", err
	}
	// Whoever made the project is likely adding a placeholder. A second would be clutter, but do no harm.
	for try := range placeholderTries {
		if err := backOff(ctx, try); err != nil {
			return "", err
		}
		if l, err := s.readLedger(ctx); err != nil || s.placeholder != "" {
			return s.placeholder, err
		} else if !l.exists {
			return "", errConflict
		}
	}
	return s.addPlaceholder(ctx)
}

// closeLedger removes the project once it holds no record.
//
// A placeholder takes its aliases with it, and a mint may be adding one. So each side writes before it looks: we mark
// the image and then look for records, and a mint creates its record and then looks for the mark. At least one sees
// the other and gives way. A mark is never taken back, since someone else may be acting on it.
func (s *session) closeLedger(ctx context.Context) {
	l, err := s.readLedger(ctx)
	if err != nil || !l.exists || !l.empty() {
		return
	}
	for _, image := range l.placeholders {
		_ = s.addAlias(ctx, closedAlias+image, image, "")
	}
	x, err := s.index(ctx)
	if err != nil || !x.empty() {
		return
	}
	for _, image := range l.placeholders {
		if x.closed(image) {
			_ = s.await(ctx, s.ledger, func(c client) (lxdclient.Operation, error) { return c.DeleteImage(image) })
		}
	}
	// The server refuses this if a placeholder has come since.
	_ = s.await(ctx, "", func(c client) (lxdclient.Operation, error) { return c.DeleteProject(s.ledger, false) })
}
