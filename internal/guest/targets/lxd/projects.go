package lxd

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
)

// askProjects starts asking which projects the certificate may use. The reply comes while the files are being
// synced, and is almost always that they need no change.
func (l *link) askProjects(ctx context.Context) {
	if l.projects != nil {
		return
	}
	// The request outlives the step that starts it. Whoever waits for it sets the limit.
	ctx, l.stopAsking = context.WithCancel(context.WithoutCancel(ctx))
	c := l.Client
	l.projects = sync.OnceValues(func() (names []string, err error) {
		err = lxdapi.Query(ctx, c, http.MethodGet, "/1.0/projects", nil, &names)
		for i, link := range names {
			names[i], _ = url.PathUnescape(lxdapi.LastName(link)) // the server escaped it
		}
		return names, err
	})
	go l.projects() //nolint:errcheck // It is kept for visibleProjects.
}

func (l *link) visibleProjects(ctx context.Context) ([]string, error) {
	l.askProjects(ctx)
	defer context.AfterFunc(ctx, l.stopAsking)()
	names, err := l.projects()
	if err != nil && !lxdapi.Denied(err) {
		return nil, l.failure(err)
	}
	return slices.Sorted(slices.Values(names)), nil
}

// finalizeProject keeps a restricted client from landing in a project that it may not use.
func (c *credential) finalizeProject(ctx context.Context) error {
	usable, err := c.link.visibleProjects(ctx)
	if err != nil {
		return err
	}
	out, err := c.place()
	if err != nil {
		return err
	}
	there, err := out.installed()
	if err != nil {
		return err
	}
	usual := "default"
	if c.member.Rotated {
		usual = c.member.Project
	}
	if !c.reviewProject(there, usable, usual) {
		return nil
	}
	return c.store()
}

// reviewProject chooses the remote's project, which is usual if that may be used, and reports whether config.yml must
// change. A project that the user has switched to stays.
func (c *credential) reviewProject(there remote, usable []string, usual string) (changed bool) {
	wanted, written := c.options.Project, c.grant.Details["project"]
	switched := there.listed && there.project != written
	if switched {
		wanted = there.project
	}
	project, note := chooseProject(wanted, usual, usable)
	c.grant.Notes = slices.DeleteFunc(c.grant.Notes, func(old string) bool { return strings.Contains(old, "project") })
	if note != "" {
		c.grant.Notes = append(c.grant.Notes, note)
	}
	if switched {
		return false
	}
	c.member.Project = project
	return project != written
}

func chooseProject(wanted, usual string, usable []string) (project, note string) {
	project = cmp.Or(wanted, usual)
	switch {
	case slices.Contains(usable, project):
	case len(usable) == 0:
		note = "this certificate may use no project yet; grant it one on the host"
	case wanted != "":
		note = fmt.Sprintf("the project %q does not exist or is closed to this certificate, which may use: %s",
			wanted, strings.Join(usable, ", "))
	case slices.Contains(usable, "default"):
		project = "default"
	default:
		project = usable[0]
		if len(usable) > 1 {
			note = fmt.Sprintf("chose the project %q out of %s; set lxd.project for another",
				project, strings.Join(usable, ", "))
		}
	}
	return project, note
}
