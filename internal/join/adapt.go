// Package join adapts the targets that are written as one Session to the interfaces of package target.
package join

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/once"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

type (
	Token         = target.Token
	Orphan        = target.Orphan
	Instance      = source.Instance
	ReadOnlyError = source.ReadOnlyError
)

const (
	Bare     = target.Bare
	MaxToken = source.MaxToken
)

var (
	ErrOtherKind = target.ErrOtherKind
	ErrNotAToken = target.ErrNotAToken
	ErrNotDue    = target.ErrNotDue
)

type Erasure struct {
	Key    string
	Spent  func(text string) bool
	Answer *journal.Grant
}

type Unsetter interface {
	UnsetInstanceKey(ctx context.Context, self Instance, e Erasure) error
}

type Locator interface {
	OwnFiles(spec config.Join) []string
	Orphans(joins config.Config) ([]Orphan, error)
}

type KeySharer interface{ SharesKey() }

// Adapt returns t as the engine knows it.
func Adapt(t Target) target.Target { return adapted{t} }

type adapted struct{ Target }

func (a adapted) Parse(text secret.Value) (*Token, error) {
	token, err := a.Target.Parse(text)
	if token != nil && token.Kind == "nomad" && token.Details["type"] == "client" {
		token.Role = "client"
	}
	return token, err
}

func (a adapted) Plan(settings config.Join) (p target.Plan) {
	if l, ok := a.Target.(Locator); ok {
		p.Files = l.OwnFiles(settings)
	}
	_, p.SharesKey = a.Target.(KeySharer)
	p.Tokenless = a.Tokenless(settings)
	return p
}

func (a adapted) Orphans(joins config.Config) ([]Orphan, error) {
	if l, ok := a.Target.(Locator); ok {
		return l.Orphans(joins)
	}
	return nil, nil
}

func (a adapted) open(job target.Job) (Session, error) {
	old := Job{
		Spec: job.Settings, Token: job.Token, Claim: job.Claim, Resumed: job.Resumed, Refused: job.Refused,
		Leaving: job.Ending == target.Left, Reserve: job.Reserve, Log: job.Log,
	}
	if old.Reserve == nil {
		old.Reserve = func(...disk.File) {}
	}
	for _, o := range job.Others {
		old.Known = append(old.Known, Known{o.Join, o.Claim, o.Grant, o.Cloned})
	}
	return a.Open(old)
}

func (a adapted) Begin(ctx context.Context, job target.Job) (target.Exchange, error) {
	s, err := a.open(job)
	if err != nil {
		return nil, err
	}
	plan, err := s.Prepare(ctx)
	if err != nil {
		s.Close()
		return nil, err
	}
	return &exchange{s, plan, a, job}, nil
}

func (a adapted) Load(job target.Job, grant *journal.Grant) (target.Credential, error) {
	s, err := a.open(job)
	return &credential{Session: s, grant: grant, target: a, job: job}, err
}

type exchange struct {
	Session
	plan   Plan
	target adapted
	job    target.Job
}

func (x *exchange) Claim() (json.RawMessage, error) { return x.plan.Claim, nil }
func (x *exchange) Details() map[string]string      { return x.plan.Details }

func (x *exchange) Recover(ctx context.Context) (*journal.Grant, error) {
	grant, err := x.Ask(ctx)
	switch {
	case grant != nil || err != nil:
		return grant, err
	case x.plan.Once:
		return nil, once.ErrUnknowable
	}
	return nil, once.ErrUnspent
}

func (x *exchange) Credential(grant *journal.Grant) (target.Credential, error) {
	return &credential{Session: x.Session, grant: grant, target: x.target, job: x.job}, nil
}

type credential struct {
	Session
	grant  *journal.Grant
	target adapted
	job    target.Job
}

func (c *credential) attempt() *journal.Attempt {
	return &journal.Attempt{Token: c.job.Entry.Token, Answer: c.grant, Files: c.job.Entry.Files, Todo: c.job.Entry.Todo}
}

func (c *credential) ID() string {
	var data struct{ Token string }
	_ = json.Unmarshal(c.grant.Data, &data)
	d := c.grant.Details
	return d["fingerprint"] + d["certificate"] + d["node"] + data.Token
}

func (c *credential) Complete(ctx context.Context) (bool, error) {
	if c.grant.RedeemedByAgent && c.job.Entry != nil && c.job.Entry.Todo.Finalize {
		return false, c.Settle(ctx, c.grant)
	} else if completer, ok := c.Session.(Completer); ok {
		return completer.Complete(ctx, c.grant)
	}
	return false, nil
}

func (c *credential) Files() ([]disk.File, error) { return c.Session.Files(c.grant) }

func (c *credential) Values() (map[string]any, error) {
	if teller, ok := c.Session.(Teller); ok {
		return teller.Values(c.grant)
	}
	return nil, nil
}

func (c *credential) Refresh(ctx context.Context) error {
	if refresher, ok := c.Session.(Refresher); ok {
		return refresher.Refresh(ctx, c.grant)
	}
	return nil
}

func (c *credential) Finalize(ctx context.Context) error {
	if c.grant.RedeemedByAgent {
		return nil
	}
	return c.Settle(ctx, c.grant)
}

func (c *credential) UnsetInstanceKey(ctx context.Context, self Instance, e source.Erasure) error {
	if host, ok := c.Session.(Unsetter); ok {
		return host.UnsetInstanceKey(ctx, self, Erasure{e.Key, e.Spent, c.grant})
	}
	return source.ErrNotHost
}

func (c *credential) Verify(ctx context.Context) error { return c.Session.Verify(ctx, c.grant) }

func (c *credential) Due() (time.Time, error) {
	renewer, ok := c.Session.(Renewer)
	if !ok {
		return target.Basic{}.Due()
	}
	term, err := renewer.Term(c.attempt())
	if term.Never != "" {
		err = target.NotRenewable(term.Never)
	}
	return term.Due, err
}

func (c *credential) Renew(ctx context.Context, force bool) (target.Exchange, error) {
	renewer, ok := c.Session.(Renewer)
	if !ok {
		return target.Basic{}.Renew(ctx, force)
	}
	claim, err := renewer.Propose(ctx, c.grant, force)
	if err != nil {
		return nil, err
	}
	return &renewal{c, renewer, claim}, nil
}

type renewal struct {
	old     *credential
	renewer Renewer
	claim   json.RawMessage
}

func (r *renewal) Claim() (json.RawMessage, error)               { return r.claim, nil }
func (*renewal) Details() map[string]string                      { return nil }
func (*renewal) Close()                                          {}
func (*renewal) Recover(context.Context) (*journal.Grant, error) { return nil, once.ErrUnspent }
func (*renewal) Credential(*journal.Grant) (target.Credential, error) {
	return nil, errors.ErrUnsupported
}

func (r *renewal) Redeem(ctx context.Context) (*journal.Grant, error) {
	renewed, err := r.renewer.Renew(ctx, r.old.grant)
	if err != nil {
		return nil, err
	}
	return renewed.Answer, renewed.Last
}

func (c *credential) Revoke(ctx context.Context) ([]journal.ManualStep, error) {
	if revoker, ok := c.Session.(Revoker); ok {
		return revoker.Revoke(ctx, c.attempt())
	}
	return c.ManualSteps()
}

func (c *credential) ManualSteps() ([]journal.ManualStep, error) {
	if leaver, ok := c.Session.(Leaver); ok {
		return leaver.Chores(c.attempt())
	}
	return nil, nil
}

func (c *credential) Remove(inUse func(string) bool) ([]string, error) {
	files := c.job.Entry.Files
	if c.job.Ending == target.Replaced && (len(files) == 0 || slices.ContainsFunc(files, inUse) || c.target.Kind() == "consul" || c.target.Kind() == "nomad") {
		return nil, nil
	}
	if resetter, ok := c.Session.(Resetter); ok {
		return resetter.Reset(c.attempt())
	}
	return c.target.Target.(interface{ FS() *disk.FS }).FS().RemoveAll(files...)
}
