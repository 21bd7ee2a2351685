package engine_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/once"
	"github.com/tokenjoin/tokenjoin/internal/guest/output"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// fakeTarget makes its own credential, and can ask whether the server has taken it.
type fakeTarget struct {
	w            *world
	kind, prefix string
}

type options struct{}

func (*options) Validate() error { return nil }

func (t fakeTarget) Kind() string                                 { return t.kind }
func (fakeTarget) NewOptions() config.Options                     { return new(options) }
func (fakeTarget) Orphans(config.Config) ([]target.Orphan, error) { return nil, nil }

func (t fakeTarget) Plan(config.Join) target.Plan {
	return target.Plan{Tokenless: t.w.tokenless && t.kind == "fake"}
}

func (t fakeTarget) Parse(text secret.Value) (*target.Token, error) {
	if !strings.HasPrefix(text.Reveal(), t.prefix) {
		return nil, target.ErrOtherKind
	}
	return &target.Token{Kind: t.kind, Text: text}, nil
}

func newClaim(earlier json.RawMessage) json.RawMessage {
	if earlier != nil {
		return earlier
	}
	return json.RawMessage(`"` + rand.Text() + `"`)
}

func (t fakeTarget) Begin(_ context.Context, job target.Job) (target.Exchange, error) {
	x := &exchange{fakeTarget: t, job: job, claim: newClaim(job.Claim)}
	files, _ := (&credential{fakeTarget: t, job: job, grant: x.grant()}).Files()
	job.Reserve(files...)
	if err := t.w.step("begin"); err != nil {
		return nil, err
	}
	return x, nil
}

func (t fakeTarget) Load(job target.Job, grant *journal.Grant) (target.Credential, error) {
	return &credential{fakeTarget: t, job: job, grant: grant}, nil
}

type exchange struct {
	fakeTarget
	job    target.Job
	claim  json.RawMessage
	renews bool
}

func (x *exchange) Claim() (json.RawMessage, error) { return x.claim, nil }
func (*exchange) Details() map[string]string        { return nil }
func (*exchange) Close()                            {}

func (x *exchange) Credential(grant *journal.Grant) (target.Credential, error) {
	return x.Load(x.job, grant)
}

func (x *exchange) grant() *journal.Grant {
	grant := &journal.Grant{Data: x.claim, Expires: x.w.expires, Details: map[string]string{}}
	if x.job.Token != nil && x.w.useless[x.job.Token.Text.Reveal()] != nil {
		grant.Details["useless"] = strings.TrimPrefix(x.job.Token.Text.Reveal(), x.prefix)
	}
	return grant
}

func (x *exchange) Recover(context.Context) (*journal.Grant, error) {
	if err := x.w.step("recover"); err != nil || !slices.Contains(x.w.members, string(x.claim)) {
		return nil, cmp.Or(err, once.ErrUnspent)
	}
	return x.grant(), nil
}

// Redeem has two steps: one before the server sees the request, and "reply" after it has acted on it.
func (x *exchange) Redeem(context.Context) (*journal.Grant, error) {
	w := x.w
	if w.steps[len(w.steps)-1] != "recover" {
		w.Errorf("Redeem without Recover: %v", w.steps)
	}
	record, err := w.Journal.Load(x.job.Settings.Name)
	if !slices.ContainsFunc(record.Pending, func(e *journal.Entry) bool { return bytes.Equal(e.Claim, x.claim) }) {
		w.Errorf("Redeem before the claim is in the journal: %+v, %v", record, err)
	}
	switch {
	case x.renews:
		err = w.step("renew")
	case x.job.Token == nil:
		err = w.step("login")
	default:
		token := x.job.Token.Text.Reveal()
		if err = w.step("redeem"); err == nil && !w.live[token] {
			err = errRefused
		} else if err == nil {
			delete(w.live, token)
		}
	}
	if err != nil {
		return nil, err
	}
	w.members = append(w.members, string(x.claim))
	if err := w.step("reply"); err != nil {
		return nil, err
	}
	return x.grant(), nil
}

type credential struct {
	target.Basic
	fakeTarget
	job   target.Job
	grant *journal.Grant
}

func (c *credential) ID() string                      { return string(c.grant.Data) }
func (c *credential) Values() (map[string]any, error) { return map[string]any{"key": c.ID()}, nil }
func (c *credential) Finalize(context.Context) error  { return c.w.step("finalize") }
func (c *credential) Due() (time.Time, error)         { return c.w.due, nil }
func (*credential) Close()                            {}

func (c *credential) Complete(context.Context) (bool, error) {
	if c.w.on["complete"] == nil {
		return false, c.w.useless[c.prefix+c.grant.Details["useless"]]
	}
	if record, err := c.w.Journal.Load(c.job.Settings.Name); !record.Granted() || !c.w.kernel.durable() {
		c.w.Errorf("a further request before the grant is durable: %v", err)
	}
	return false, c.w.step("complete")
}

func (c *credential) Files() ([]disk.File, error) {
	path := c.w.keyPath(c.job.Settings.Name)
	if out := c.job.Settings.Out; out != "" {
		path = filepath.Join(out, "key")
	}
	if c.kind != "fake" {
		path += "." + c.kind
	}
	return []disk.File{
		{Path: path, Data: c.grant.Data, Mode: 0o600},
		{Path: path + ".conf", Data: []byte("settings"), Mode: 0o644},
	}, nil
}

func (c *credential) Verify(context.Context) error {
	if slices.Contains(c.w.revoked, c.ID()) {
		return errRefused
	}
	return c.w.step("verify")
}

func (c *credential) Renew(context.Context, bool) (target.Exchange, error) {
	return &exchange{c.fakeTarget, c.job, newClaim(c.job.Claim), true}, nil
}

func (c *credential) Revoke(context.Context) ([]journal.ManualStep, error) {
	if err := c.w.step("revoke"); err != nil {
		return nil, err
	}
	c.w.revoked = append(c.w.revoked, c.ID())
	return nil, nil
}

func (c *credential) ManualSteps() ([]journal.ManualStep, error) {
	return []journal.ManualStep{{What: "revoke it", Command: "revoke " + c.ID()}}, nil
}

func (c *credential) Remove(inUse func(string) bool) ([]string, error) {
	files, _ := c.Files()
	return c.w.FS.RemoveAll(slices.DeleteFunc(output.Paths(files), inUse)...)
}
