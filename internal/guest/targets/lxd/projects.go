package lxd

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// askProjects starts asking which projects the certificate may use. The reply comes while the files are being
// synced, and is almost always that they need no change.
func (s *session) askProjects(ctx context.Context) {
	if s.projects != nil {
		return
	}
	// The request outlives the step that starts it. Whoever waits for it sets the limit.
	ctx, s.stopAsking = context.WithCancel(context.WithoutCancel(ctx))
	c := s.link.Client
	s.projects = sync.OnceValues(func() (names []string, err error) {
		err = lxdapi.Query(ctx, c, http.MethodGet, "/1.0/projects", nil, &names)
		for i, link := range names {
			names[i], _ = url.PathUnescape(lxdapi.LastName(link)) // the server escaped it
		}
		return names, err
	})
	go s.projects() //nolint:errcheck // It is kept for visibleProjects.
}

func (s *session) visibleProjects(ctx context.Context) ([]string, error) {
	s.askProjects(ctx)
	defer context.AfterFunc(ctx, s.stopAsking)()
	names, err := s.projects()
	if err != nil && !lxdapi.Denied(err) {
		return nil, s.link.failure(err)
	}
	return slices.Sorted(slices.Values(names)), nil
}

// settleProject keeps a restricted client from landing in a project that it may not use.
func (s *session) settleProject(ctx context.Context, answer *journal.Grant) error {
	m, err := s.rejoin(ctx, answer)
	if err != nil {
		return err
	}
	usable, err := s.visibleProjects(ctx)
	if err != nil {
		return err
	}
	project, note := chooseProject(s.options.Project, usable)
	if note != "" && !slices.Contains(answer.Notes, note) {
		answer.Notes = append(answer.Notes, note)
	}
	if project != m.Project {
		m.Project = project
		answer.Data, err = json.Marshal(m)
	}
	return err
}

func chooseProject(wanted string, usable []string) (project, note string) {
	project = cmp.Or(wanted, "default")
	switch {
	case slices.Contains(usable, project):
	case len(usable) == 0:
		note = "this certificate may use no project yet; grant it one on the host"
	case wanted != "":
		note = fmt.Sprintf("the project %q does not exist or is closed to this certificate, which may use: %s", wanted, strings.Join(usable, ", "))
	default:
		project = usable[0]
		if len(usable) > 1 {
			note = fmt.Sprintf("chose the project %q out of %s; set lxd.project for another", project, strings.Join(usable, ", "))
		}
	}
	return project, note
}
