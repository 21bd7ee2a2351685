package sim

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/once"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

var errLost = errors.New("the token is spent and its answer is lost")

// onceTarget is given its answer once, and then logs in with it: Vault, and less the login, Nomad.
func onceTarget(w *world, p *process, fs *disk.FS) target.Target {
	return model{
		world: w, process: p, fs: fs, kind: "once",
		exchange:   func(x modelExchange) target.Exchange { return onceExchange{x} },
		credential: func(c modelCredential) target.Credential { return onceCredential{c} },
	}
}

type onceExchange struct{ modelExchange }

func (onceExchange) Recover(context.Context) (*journal.Grant, error) { return nil, once.ErrUnknowable }

func (x onceExchange) Redeem(ctx context.Context) (*journal.Grant, error) {
	refusal := errUnknownToken
	if x.job.Resumed {
		refusal = errLost
	}
	var credential json.RawMessage
	err := x.insist(ctx, "unwrap", refusal, atOnce(func() bool {
		credential = x.newCredential()
		id := x.identify(credential)
		id.inWindow = true
		return x.redeem(id)()()
	}))
	if err != nil {
		return nil, err
	}
	x.process.answered = true
	return grantOf(credential), nil
}

type onceCredential struct{ modelCredential }

// Complete is the engine's first step after saving a reply, so by then the reply must be safe. The engine
// tries that save twice.
func (c onceCredential) Complete(ctx context.Context) (bool, error) {
	const login = ` and a login"`
	p, id, data := c.process, c.known(c.ID()), c.grant.Data
	done := bytes.HasSuffix(data, []byte(login))
	if id.loggedIn && !done && !p.dead {
		c.violate(errDoubled, "%s logs in again, though the first reply was saved", id.name)
	}
	if !p.dead && !p.readOnly && !p.roomTaken && p.ioErrors < 2 {
		// A run that begins on a full disk holds no room for the login's reply.
		id.inWindow, id.loggedIn = false, id.loggedIn || done && (p.answered || !p.full)
	}
	if done {
		return false, nil
	}
	if err := c.prove(ctx, "login", errDenied); err != nil {
		return false, err
	}
	c.grant.Data = json.RawMessage(string(data[:len(data)-1]) + login)
	return true, nil
}
