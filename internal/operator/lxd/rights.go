package lxd

import (
	"context"
	"slices"
	"strings"

	"github.com/canonical/lxd/shared/api"

	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

// rights is what a client may do. The zero value is everything.
type rights struct {
	Restricted bool     `json:"restricted,omitempty"`
	Projects   []string `json:"projects,omitempty"`
}

func rightsIn(c api.Certificate) rights {
	if !c.Restricted {
		return rights{}
	}
	return rights{true, sorted(c.Projects)}
}

func (r rights) grants(restricted bool, projects []string) bool {
	return r.Restricted == restricted && (!restricted || slices.Equal(r.Projects, sorted(projects)))
}

// intersect returns what both allow.
func (r rights) intersect(other rights) rights {
	if !other.Restricted {
		return r
	} else if !r.Restricted {
		return other
	}
	outside := func(project string) bool { return !slices.Contains(other.Projects, project) }
	return rights{true, slices.DeleteFunc(slices.Clone(r.Projects), outside)}
}

func (r rights) describe() operator.Rights {
	switch {
	case !r.Restricted:
		return operator.Rights{
			Summary: "everything: an unrestricted client is root on the host; " +
				string(setting.Projects) + " restricts it",
			Everything: true,
		}
	case len(r.Projects) == 0:
		return operator.Rights{Summary: "a restricted client with no project"}
	}
	summary := "a client that is restricted to these projects: " + strings.Join(r.Projects, ", ")
	return operator.Rights{Summary: summary, Projects: r.Projects}
}

// lastRights is what the ledger knows of the client's rights.
func (r *record) lastRights() rights {
	if r.Edited != nil {
		return *r.Edited
	}
	return r.rights
}

// rightsOf returns the rights that a record passes on. The certificate comes first, since an administrator may have
// edited it. One that is unrestricted does not lift the record's restriction: it may be a namesake's.
func (t *trustStore) rightsOf(r *record) rights {
	clients := t.clientsOf(r)
	if len(clients) == 0 {
		clients = t.rotatedOut(r)
	}
	var live rights
	for _, fingerprint := range clients {
		live = live.intersect(rightsIn(t.certificate(fingerprint)))
	}
	// A rotation's token may have been given other rights on purpose.
	if live.Restricted && (r.Rotation == nil || t.state(r) != operator.Pending) {
		return live
	}
	return r.lastRights()
}

// noteRights records an administrator's edit of the certificate, so that the edit outlasts the certificate.
func (s *session) noteRights(ctx context.Context, t *trustStore, r *record) error {
	now := t.rightsOf(r)
	if r.lastRights().grants(now.Restricted, now.Projects) {
		return nil
	}
	return unlessGone(s.updateRecord(ctx, r, func(r *record) { r.Edited = &now }))
}
