package lxd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/canonical/lxd/shared/api"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// editTries is how often an edit may lose to another before the engine is left to try later.
const editTries = 20

// UnsetInstanceKey implements [source.Host].
func (c *credential) UnsetInstanceKey(ctx context.Context, self source.Instance, e source.Erasure) error {
	if err := c.reconnect(ctx); err != nil {
		return err
	}
	self.Incus = self.Incus || c.member.Incus
	holdsToken := func(inst *lxdapi.Instance) bool { return e.Spent(inst.ExpandedConfig[e.Key]) }
	inst, err := c.link.findSelf(ctx, self, c.member.Project, holdsToken)
	if err != nil {
		return err
	} else if inst == nil {
		return self.ReadOnly("this certificate may not edit the instance, or the server is not its host", e.Key, "")
	}
	var failure error
	for try := 0; e.Spent(inst.Config[e.Key]); try++ {
		if try == editTries || try > 0 && !retry.Sleep(ctx, retry.Jitter(time.Duration(try)*20*time.Millisecond)) {
			return fault.New(fault.Unreachable, "the host would not unset it: %w",
				cmp.Or(failure, errors.New("it keeps coming back"))).
				Next("run again, or on the host: %s", self.Command(inst.Project, "config", "unset", self.Name, e.Key))
		}
		if try > 0 {
			// The reading must be fresh, or the edit loses again to whatever came during the pause.
			if inst, err = lxdapi.ReadInstance(ctx, c.link.Client, inst.Project, self.Name); err != nil {
				return c.link.failure(err)
			} else if !e.Spent(inst.Config[e.Key]) {
				break
			}
		}
		if failure = inst.Set(ctx, c.link.Client, e.Key, ""); lxdapi.Status(failure) == http.StatusForbidden {
			return self.ReadOnly("this certificate may not edit the instance", e.Key, inst.Project)
		}
		if inst, err = lxdapi.ReadInstance(ctx, c.link.Client, inst.Project, self.Name); err != nil {
			return c.link.failure(err)
		}
	}
	if e.Spent(inst.ExpandedConfig[e.Key]) {
		return c.inProfile(ctx, self, inst, e)
	}
	return nil
}

// findSelf looks through the projects, since a guest is not told its own and names repeat across them. It
// returns nil if this certificate cannot see the instance. One that has no id of its own is given its name for one,
// and counts if anonymous accepts it.
func (l *link) findSelf(
	ctx context.Context, self source.Instance, likely string, anonymous func(*lxdapi.Instance) bool,
) (*lxdapi.Instance, error) {
	projects, err := l.visibleProjects(ctx)
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(slices.Clone(projects), func(p string) bool { return p == likely })
	for _, project := range append([]string{likely}, others...) {
		inst, err := lxdapi.ReadInstance(ctx, l.Client, project, self.Name)
		if lxdapi.Denied(err) {
			continue
		} else if err != nil {
			return nil, l.failure(err)
		}
		id := inst.Config["volatile.cloud-init.instance-id"]
		if id == self.ID || id == "" && anonymous(inst) {
			return inst, nil
		}
	}
	return nil, nil
}

// inProfile names the profile that supplies the key. A profile is shared, so it is never edited from a guest.
func (c *credential) inProfile(
	ctx context.Context, self source.Instance, inst *lxdapi.Instance, e source.Erasure,
) error {
	name := "PROFILE"
	for _, candidate := range slices.Backward(inst.Profiles) {
		var profile api.Profile
		path := "/1.0/profiles/" + url.PathEscape(candidate) + "?project=" + url.QueryEscape(inst.Project)
		err := lxdapi.Query(ctx, c.link.Client, http.MethodGet, path, nil, &profile)
		if err != nil && !lxdapi.Denied(err) {
			return c.link.failure(err)
		}
		if err == nil && e.Spent(profile.Config[e.Key]) {
			name = candidate
			break
		}
	}
	return &source.ReadOnlyError{
		Reason:  fmt.Sprintf("the key comes from the profile %s, which other instances may share", name),
		Command: self.Command(inst.Project, "profile", "unset", name, e.Key),
	}
}
