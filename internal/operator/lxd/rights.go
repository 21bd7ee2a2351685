package lxd

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/operator"
)

// rights is what a client may do. The zero value is everything.
type rights struct {
	Restricted bool     `json:"restricted,omitempty"`
	Projects   []string `json:"projects,omitempty"`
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
			Summary:    "everything: an unrestricted client is root on the host; --projects restricts it",
			Everything: true,
		}
	case len(r.Projects) == 0:
		return operator.Rights{Summary: "a restricted client with no project"}
	}
	summary := "a client that is restricted to these projects: " + strings.Join(r.Projects, ", ")
	return operator.Rights{Summary: summary, Projects: r.Projects}
}

// lastRights is what the ledger knows of the client's rights.
func (e *entry) lastRights() rights {
	if e.Edited != nil {
		return *e.Edited
	}
	return e.rights
}

// rightsOf returns the rights that an entry passes on. The certificate comes first, since an administrator may have
// edited it. One that is unrestricted does not lift the entry's restriction: it may be a namesake's.
func (t *trustStore) rightsOf(e *entry) rights {
	var live rights
	for _, fingerprint := range t.admitted(e) {
		for _, c := range t.named[t.names[fingerprint]] {
			if c.Fingerprint == fingerprint {
				live = live.intersect(rights{c.Restricted, sorted(c.Projects)})
			}
		}
	}
	if live.Restricted {
		return live
	}
	return e.lastRights()
}

// noteRights records an administrator's edit of the certificate, so that the edit outlasts the certificate.
func (o *Operator) noteRights(ctx context.Context, t *trustStore, e *entry) error {
	now := t.rightsOf(e)
	if e.lastRights().grants(now.Restricted, now.Projects) {
		return nil
	}
	if err := o.amend(ctx, e, func(e *entry) { e.Edited = &now }); !errors.Is(err, errOvertaken) {
		return err
	}
	return nil
}
