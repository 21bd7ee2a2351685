package lxd

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/canonical/lxd/shared/api"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/paste"
)

// sighting is a `user.*` key that holds a token.
type sighting struct {
	Place
	text string
	// fixed is set for a snapshot or a profile. One cannot be edited, and the other is shared.
	fixed *operator.Copy
}

// is reports whether a key's value is the token that was seen.
func (s sighting) is(value string) bool { return paste.Token(value) == s.text }

// sightings lists the tokens in every instance, snapshot and profile.
func (o *Operator) sightings(ctx context.Context, instances []*api.Instance) ([]sighting, error) {
	var found []sighting
	scan := func(project, name string, config map[string]string, fixed func(key string) *operator.Copy) {
		for _, key := range slices.Sorted(maps.Keys(config)) {
			if strings.HasPrefix(key, "user.") && family(config[key]) != "" {
				found = append(found, sighting{Place{project, name, key}, paste.Token(config[key]), fixed(key)})
			}
		}
	}
	snapshotted, err := o.snapshotted(ctx, instances)
	if err != nil {
		return nil, err
	}
	for _, inst := range instances {
		scan(inst.Project, inst.Name, inst.Config, func(string) *operator.Copy { return nil })
		if !snapshotted[[2]string{inst.Project, inst.Name}] || inst.CreatedAt.IsZero() {
			continue // the time is zero when its cluster member is down
		}
		var snapshots []api.InstanceSnapshot
		if err := o.get(ctx, lxdapi.InstancePath(inst.Project, inst.Name, "/snapshots")+"&recursion=1", &snapshots); err != nil && lxdapi.Status(err) != http.StatusNotFound {
			return nil, err
		}
		for _, snapshot := range snapshots {
			name := inst.Name + "/" + snapshot.Name
			scan(inst.Project, name, snapshot.Config, func(key string) *operator.Copy {
				return &operator.Copy{Place: key + " of the snapshot " + label(inst.Project, name), Command: o.deleteSnapshot(inst, snapshot.Name)}
			})
		}
	}
	var projects []api.Project
	if err := o.get(ctx, "/1.0/projects?recursion=1", &projects); err != nil {
		return nil, err
	}
	for _, project := range projects {
		// A project without that feature shows the default one's profiles.
		if project.Name != api.ProjectDefaultName && project.Config["features.profiles"] != "true" {
			continue
		}
		var profiles []api.Profile
		if err := o.get(ctx, "/1.0/profiles?recursion=1&project="+url.QueryEscape(project.Name), &profiles); err != nil && lxdapi.Status(err) != http.StatusNotFound {
			return nil, err
		}
		for _, profile := range profiles {
			scan(project.Name, profile.Name, profile.Config, func(key string) *operator.Copy {
				return &operator.Copy{Place: key + " of the profile " + label(project.Name, profile.Name), Command: o.command(project.Name, "profile", "unset", o.at(profile.Name), key)}
			})
		}
	}
	return found, nil
}

// snapshotted tells, by project and name, which instances have a snapshot. It goes by their volumes, since
// asking after one instance has LXD 5.0 load the config of all.
func (o *Operator) snapshotted(ctx context.Context, instances []*api.Instance) (map[[2]string]bool, error) {
	var pools []string
	if err := o.get(ctx, "/1.0/storage-pools", &pools); err != nil {
		return nil, err
	}
	projects, found := map[string]bool{}, map[[2]string]bool{}
	for _, inst := range instances {
		projects[inst.Project] = true
	}
	for _, pool := range pools {
		for project := range projects {
			var volumes []api.StorageVolume
			if err := o.get(ctx, pool+"/volumes?recursion=1&project="+url.QueryEscape(project), &volumes); err != nil && lxdapi.Status(err) != http.StatusNotFound {
				return nil, err
			}
			for _, volume := range volumes {
				if name, _, isSnapshot := strings.Cut(volume.Name, "/"); isSnapshot {
					found[[2]string{project, name}] = true
				}
			}
		}
	}
	return found, nil
}

func (o *Operator) deleteSnapshot(inst *api.Instance, name string) string {
	if o.server.Environment.Server == "incus" {
		return o.command(inst.Project, "snapshot", "delete", o.at(inst.Name), name)
	}
	return o.command(inst.Project, "delete", o.at(inst.Name+"/"+name))
}
