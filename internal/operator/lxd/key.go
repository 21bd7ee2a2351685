package lxd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/canonical/lxd/shared/api"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/instancekey"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/retry"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Errors that callers and tests tell apart.
var (
	ErrNoInstance = errors.New("there is no such instance")
	ErrNoProject  = errors.New("there is no such project")
	ErrKeyTaken   = errors.New("holds a token for another kind of server")
)

// editTries is how often an edit may lose to another.
const editTries = 20

// Place is one key of an instance. The project defaults to the remote's, and the key to the default join's.
type Place struct {
	Project  string `json:"project"`
	Instance string `json:"name"`
	Key      string `json:"key"`
}

func (o *Operator) whole(p Place) Place {
	return Place{cmp.Or(p.Project, o.project), p.Instance, cmp.Or(p.Key, joinKey(""))}
}

// joinKey is the instance key of a join, or with "" of the default one.
func joinKey(name string) string { return instancekey.Key(cmp.Or(name, config.DefaultJoin)) }

// label names an instance, or a snapshot or profile, as a table or a message does.
func label(project, name string) string {
	if project == api.ProjectDefaultName {
		return name
	}
	return name + " (project " + project + ")"
}

// Key returns an instance's key as a place to leave a token of any kind.
func (o *Operator) Key(p Place) operator.Destination { return &keyDestination{o, o.whole(p)} }

type keyDestination struct {
	o *Operator
	Place
}

func (k *keyDestination) String() string { return k.Key + " of " + label(k.Project, k.Instance) }

// Check implements [operator.Destination].
func (k *keyDestination) Check(ctx context.Context) error {
	if !strings.HasPrefix(k.Key, "user.") || k.Key == instancekey.Config {
		return fault.New(fault.Usage, "a token cannot go in the key %q", k.Key).Next("name a key that starts with user., the only ones that a guest can read")
	}
	_, err := k.o.mustFind(ctx, k.Place)
	return err
}

// Put implements [operator.Destination]. An edit can be undone by another that overlaps it, so the key is read back.
func (k *keyDestination) Put(ctx context.Context, token secret.Value) error {
	var failure error
	for try := range editTries {
		inst, err := k.o.mustFind(ctx, k.Place)
		if err != nil || inst.Config[k.Key] == token.Reveal() {
			return err
		}
		if try > 0 && inst.Config[k.Key] == "" && k.o.hasJoined(ctx, token) {
			return nil // a guest that was waiting has spent and erased it already
		}
		if err := k.admits(inst, family(token.Reveal())); err != nil {
			return err
		}
		var again bool
		if again, failure = k.o.edit(ctx, inst, k.Key, token.Reveal(), try); !again {
			break
		}
	}
	return fmt.Errorf("cannot set %s: %w", k, cmp.Or(failure, errKeptChanging()))
}

// admits refuses to overwrite a token for another kind of server.
func (k *keyDestination) admits(inst *lxdapi.Instance, kind string) error {
	if held := family(inst.Config[k.Key]); held != "" && held != kind {
		return fault.New(fault.Usage, "%s %w", k, ErrKeyTaken).
			Next("give this join a name of its own with --join-name, or run `%s`", k.o.command(k.Project, "config", "unset", k.o.at(k.Instance), k.Key))
	}
	return nil
}

// hasJoined reports whether text is an LXD token whose name has a client.
func (o *Operator) hasJoined(ctx context.Context, text secret.Value) bool {
	token, err := lxdapi.DecodeToken(text)
	if err != nil {
		return false
	}
	t, err := o.readTrust(ctx)
	return err == nil && len(t.named[token.Fields.ClientName]) > 0
}

// edit makes one try at setting a key, and reports whether it is worth reading the instance again.
func (o *Operator) edit(ctx context.Context, inst *lxdapi.Instance, key, value string, try int) (again bool, err error) {
	o.recent = reading{}
	err = o.classify(inst.Set(ctx, o.client, key, value))
	if lxdapi.Status(err) == http.StatusPreconditionFailed {
		err = errKeptChanging()
	}
	if err != nil {
		try++
	}
	return !errors.Is(err, ErrNoRights) && contend(ctx, try) == nil, err
}

// family tells which kind of server a token is for, by its start alone. It is empty for other text.
func family(text string) string {
	if parts := strings.SplitN(paste.Token(text), ".", 3); len(parts) == 3 && parts[0] == "tj1" {
		return parts[1]
	} else if secretDigest(text) != "" {
		return kind
	}
	return ""
}

// Take implements [operator.Destination].
func (k *keyDestination) Take(ctx context.Context, token secret.Value) error {
	return k.o.unsetKey(ctx, k.Place, func(text string) bool { return paste.Token(text) == token.Reveal() })
}

// unsetKey removes a key while it holds what dead accepts. An instance that is gone is no error.
func (o *Operator) unsetKey(ctx context.Context, p Place, dead func(text string) bool) error {
	var failure error
	for try := range editTries {
		inst, err := o.instance(ctx, p.Project, p.Instance)
		if inst == nil || inst.Config[p.Key] == "" || !dead(inst.Config[p.Key]) {
			return err
		}
		var again bool
		if again, failure = o.edit(ctx, inst, p.Key, "", try); !again {
			break
		}
	}
	cause := cmp.Or(failure, errKeptChanging())
	return fault.New(fault.Of(cause).Class, "cannot unset %s of %s: %w", p.Key, label(p.Project, p.Instance), cause).
		Next("run `%s`", o.command(p.Project, "config", "unset", o.at(p.Instance), p.Key))
}

// unsetMany makes one try at each key, and returns those that a listing then shows to be gone. The rest are for
// unsetKey, which insists, and says why it fails.
func (o *Operator) unsetMany(ctx context.Context, keys []sighting) map[sighting]bool {
	for _, k := range keys {
		if inst, err := lxdapi.ReadInstance(ctx, o.client, k.Project, k.Instance); err == nil && k.is(inst.Config[k.Key]) {
			_, _ = o.edit(ctx, inst, k.Key, "", 0)
		}
	}
	instances, err := o.instances(ctx)
	if err != nil {
		return nil
	}
	listed, gone := map[[2]string]*api.Instance{}, map[sighting]bool{}
	for _, inst := range instances {
		listed[[2]string{inst.Project, inst.Name}] = inst
	}
	for _, k := range keys {
		// An instance whose cluster member is down is listed with no time, and no keys.
		inst := listed[[2]string{k.Project, k.Instance}]
		gone[k] = inst != nil && !inst.CreatedAt.IsZero() && !k.is(inst.Config[k.Key])
	}
	return gone
}

// contend keeps editors that have collided from colliding again.
func contend(ctx context.Context, try int) error {
	if try == 0 {
		return nil
	}
	return pause(ctx, retry.Jitter(time.Duration(try)*20*time.Millisecond))
}

func errKeptChanging() error {
	return fault.New(fault.Unreachable, "something else keeps changing it").Next("run again")
}
