package lxd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/canonical/lxd/shared/api"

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

// Place is one key of an instance. The project defaults to the remote's, and the key to the default join's.
type Place struct {
	Project  string `json:"project"`
	Instance string `json:"name"`
	Key      string `json:"key"`
}

func (o *Operator) whole(p Place) Place {
	return Place{cmp.Or(p.Project, o.project), p.Instance, cmp.Or(p.Key, instancekey.Key(config.DefaultJoin))}
}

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
		if failure = cmp.Or(contend(ctx, try), k.o.setKey(ctx, k.Place, token)); errors.Is(failure, ErrNoRights) || ctx.Err() != nil {
			break
		}
	}
	return fmt.Errorf("cannot set %s: %w", k, cmp.Or(failure, errKeptChanging()))
}

// admits refuses to overwrite a token for another kind of server.
func (k *keyDestination) admits(inst *instance, kind string) error {
	if held := family(inst.Config[k.Key]); held != "" && held != kind {
		return fault.New(fault.Usage, "%s %w", k, ErrKeyTaken).
			Next("give this join a name of its own with --join-name, or run `%s`", k.o.command(k.Project, "config", "unset", k.o.at(k.Instance), k.Key))
	}
	return nil
}

// hasJoined reports whether text is an LXD token whose name has a client.
func (o *Operator) hasJoined(ctx context.Context, text secret.Value) bool {
	token, err := decodeToken(text)
	if err != nil {
		return false
	}
	t, err := o.readTrust(ctx)
	return err == nil && len(t.named[token.fields.ClientName]) > 0
}

func (o *Operator) setKey(ctx context.Context, p Place, token secret.Value) error {
	o.recent = reading{}
	change := map[string]any{"config": map[string]string{p.Key: token.Reveal()}}
	return o.once(ctx, http.MethodPatch, instancePath(p.Project, p.Instance, ""), change, nil)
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
	o.recent = reading{}
	for try := range editTries {
		inst, err := o.instance(ctx, p.Project, p.Instance)
		if inst == nil || inst.Config[p.Key] == "" || !dead(inst.Config[p.Key]) {
			return err
		}
		if failure = o.classify(inst.unset(ctx, o.client, p.Key)); errors.Is(failure, ErrNoRights) {
			break
		} else if failure != nil && contend(ctx, try+1) != nil {
			break
		}
	}
	cause := cmp.Or(failure, errKeptChanging())
	return fault.New(fault.Of(cause).Class, "cannot unset %s of %s: %w", p.Key, label(p.Project, p.Instance), cause).
		Next("run `%s`", o.command(p.Project, "config", "unset", o.at(p.Instance), p.Key))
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

// instance returns nil if there is none.
func (o *Operator) instance(ctx context.Context, project, name string) (inst *instance, err error) {
	err = retry.Do(ctx, o.log, func() error {
		inst, err = readInstance(ctx, o.client, project, name)
		return o.classify(err)
	})
	if status(err) == http.StatusNotFound {
		return nil, nil
	}
	return inst, err
}

// reading is the instance that was last looked up, and has not been edited from here since. The steps of one
// mint each need it, and each lookup costs the server several queries.
type reading struct {
	place Place
	inst  *instance
	when  time.Time
}

const recently = 250 * time.Millisecond

func (o *Operator) mustFind(ctx context.Context, p Place) (*instance, error) {
	if err := o.connect(ctx); err != nil {
		return nil, err
	}
	if p.Instance == "" || strings.Contains(p.Instance, "/") {
		return nil, fault.New(fault.Usage, "%q is not the name of an instance", p.Instance).Next("see `%s`", o.command(p.Project, "list", o.at("")))
	}
	if r := o.recent; r.place == p && time.Since(r.when) < recently {
		return r.inst, nil
	}
	inst, err := o.instance(ctx, p.Project, p.Instance)
	if err != nil {
		return nil, err
	} else if inst != nil {
		o.recent = reading{p, inst, time.Now()}
		return inst, nil
	}
	return nil, cmp.Or(o.checkProject(ctx, p.Project), error(fault.New(fault.Usage, "%s: %w", label(p.Project, p.Instance), ErrNoInstance).
		Next("create it first, or look for its name and --project in `%s`", o.command("", "list", o.at(""), "--all-projects"))))
}

func (o *Operator) checkProject(ctx context.Context, name string) error {
	err := o.get(ctx, "/1.0/projects/"+url.PathEscape(name), nil)
	if name == "" || status(err) == http.StatusNotFound {
		return fault.New(fault.Usage, "%q: %w", name, ErrNoProject).Next("see `%s`", o.command("", "project", "list", o.at("")))
	}
	return err
}

func (o *Operator) instances(ctx context.Context) (all []*api.Instance, err error) {
	err = o.get(ctx, "/1.0/instances?recursion=1&all-projects=true", &all)
	return all, err
}

// findHome returns the instance wherever it is by now, or nil if it is gone.
func (o *Operator) findHome(ctx context.Context, h *home) (*api.Instance, error) {
	inst, err := o.instance(ctx, h.Project, h.Instance)
	if err != nil {
		return nil, err
	} else if inst != nil && h.is(&inst.Instance) {
		return &inst.Instance, nil
	}
	all, err := o.instances(ctx)
	for _, inst := range all {
		if h.is(inst) {
			return inst, nil
		}
	}
	return nil, err
}

// homeless reports whether an entry was made for an instance that is gone.
func (o *Operator) homeless(ctx context.Context, e *entry) (bool, error) {
	if e.Home == nil {
		return false, nil
	}
	inst, err := o.findHome(ctx, e.Home)
	return inst == nil && err == nil, err
}
