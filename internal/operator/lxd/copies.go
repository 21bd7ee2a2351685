package lxd

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/canonical/lxd/shared/api"

	"github.com/tokenjoin/tokenjoin/internal/operator"
)

// tokenLocation is a `user.*` key that holds a token.
type tokenLocation struct {
	Place
	token string
	// side is the value of a key that holds no token, but goes with one.
	side string
	// readOnly is set for a snapshot, which cannot be edited, and for a profile, which instances share.
	readOnly *operator.Copy
}

// tokenLocations lists the tokens in every instance, snapshot and profile.
func (o *Operator) tokenLocations(ctx context.Context, instances []api.Instance) ([]tokenLocation, error) {
	var found []tokenLocation
	// For a snapshot or a profile, what says which it is, and removal gives the command that gets rid of a key.
	scan := func(project, name string, config map[string]string, what string, removal func(key string) string) {
		for _, key := range slices.Sorted(maps.Keys(config)) {
			if !strings.HasPrefix(key, "user.") {
				continue
			}
			at := tokenLocation{Place: Place{project, name, key}, token: tokenIn(config, key)}
			if kindOf(at.token) == "" {
				continue
			} else if what != "" {
				place := key + " of the " + what + " " + label(project, name)
				at.readOnly = &operator.Copy{Place: place, Command: removal(key)}
			}
			found = append(found, at)
		}
	}
	snapshotted, err := o.snapshotted(ctx, instances)
	if err != nil {
		return nil, err
	}
	for _, inst := range instances {
		scan(inst.Project, inst.Name, inst.Config, "", nil)
		if !snapshotted[[2]string{inst.Project, inst.Name}] || inst.CreatedAt.IsZero() {
			continue // the time is zero when its cluster member is down
		}
		snapshots, err := list(ctx, o, inst.Project, func(c client) ([]api.InstanceSnapshot, error) {
			return c.GetInstanceSnapshots(inst.Name)
		})
		if err != nil {
			return nil, err
		}
		for _, snapshot := range snapshots {
			name := inst.Name + "/" + snapshot.Name
			scan(inst.Project, name, snapshot.Config, "snapshot", func(string) string {
				if o.incus() {
					return o.command(inst.Project, "snapshot", "delete", o.at(inst.Name), snapshot.Name)
				}
				return o.command(inst.Project, "delete", o.at(name))
			})
		}
	}
	projects, err := list(ctx, o, "", client.GetProjects)
	for _, project := range projects {
		// A project without that feature shows the default one's profiles.
		if project.Name != api.ProjectDefaultName && project.Config["features.profiles"] != "true" ||
			isLedger(&project) {
			continue
		}
		profiles, err := list(ctx, o, project.Name, client.GetProfiles)
		if err != nil {
			return nil, err
		}
		for _, profile := range profiles {
			scan(project.Name, profile.Name, profile.Config, "profile", func(key string) string {
				return o.command(project.Name, "profile", "unset", o.at(profile.Name), key)
			})
		}
	}
	return found, err
}

// snapshotted tells, by project and name, which instances may have a snapshot. On LXD it goes by their volumes, since
// asking after one instance has LXD 5.0 load the config of all. Incus 7 lists no snapshot among those.
func (o *Operator) snapshotted(ctx context.Context, instances []api.Instance) (map[[2]string]bool, error) {
	projects, found := map[string]bool{}, map[[2]string]bool{}
	for _, inst := range instances {
		projects[inst.Project], found[[2]string{inst.Project, inst.Name}] = true, o.incus()
	}
	if o.incus() {
		return found, nil
	}
	pools, err := list(ctx, o, "", client.GetStoragePoolNames)
	for _, pool := range pools {
		for project := range projects {
			volumes, err := list(ctx, o, project, func(c client) ([]api.StorageVolume, error) {
				return c.GetStoragePoolVolumes(pool)
			})
			if err != nil {
				return nil, err
			}
			for _, volume := range volumes {
				if name, _, isSnapshot := strings.Cut(volume.Name, "/"); isSnapshot {
					found[[2]string{project, name}] = true
				}
			}
		}
	}
	return found, err
}
