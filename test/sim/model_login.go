package sim

import (
	"context"
	"encoding/json"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/once"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

// loginLife is how long a login lasts. Only the event that is meant to lets so much time pass.
const loginLife = 1000 * time.Hour

// loginTarget takes a token as onceTarget does, and can do without one: Vault and Consul with an auth method. A
// renewal gives the same credential more time.
func loginTarget(w *world, p *process, fs *disk.FS) target.Target {
	return tokenless{model{
		world: w, process: p, fs: fs, kind: "login",
		exchange: func(x modelExchange) target.Exchange {
			if x.job.Entry.Token != "" {
				return onceExchange{x}
			}
			return loginExchange{x}
		},
		credential: func(c modelCredential) target.Credential { return loginCredential{onceCredential{c}} },
	}}
}

type tokenless struct{ model }

func (tokenless) Plan(config.Join) target.Plan { return target.Plan{Tokenless: true} }

type loginExchange struct{ modelExchange }

func (loginExchange) Recover(context.Context) (*journal.Grant, error) { return nil, once.ErrUnspent }

func (x loginExchange) Redeem(ctx context.Context) (*journal.Grant, error) {
	var credential json.RawMessage
	if _, err := x.call(ctx, "authenticate", atOnce(func() bool {
		credential = x.newCredential()
		id := x.identify(credential)
		id.inWindow = true
		x.add(id)
		return true
	})); err != nil {
		return nil, err
	}
	x.process.answered = true
	grant := grantOf(credential)
	grant.Expires = time.Now().Add(loginLife)
	return grant, nil
}

type loginCredential struct{ onceCredential }

func (loginCredential) Due() (time.Time, error) { return notDue(), nil }

func (c loginCredential) Renew(context.Context, bool) (target.Exchange, error) {
	return extension{loginExchange{modelExchange{c.model}}, c.grant}, nil
}

type extension struct {
	loginExchange
	old *journal.Grant
}

func (x extension) Redeem(ctx context.Context) (*journal.Grant, error) {
	x.mustOwn(identityOf(x.old.Data).name, "renews")
	if err := x.insist(ctx, "extend", target.ErrRevoked, x.works(x.old.Data)); err != nil {
		return nil, err
	}
	grant := x.old.Clone()
	if !grant.Expires.IsZero() {
		grant.Expires = time.Now().Add(loginLife)
	}
	return grant, nil
}
