package sim

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"

	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/join"
)

var errLost = errors.New("the token is spent and its answer is lost")

// onceSession is given its answer once, and then logs in with it: Vault, and less the login, Nomad.
type onceSession struct{ modelSession }

func onceTarget(w *world, p *process, _ fileSystem) join.Target {
	return model{w, p, func(s modelSession) join.Session { return onceSession{s} }}
}

func (s onceSession) Prepare(context.Context) (join.Plan, error) {
	return join.Plan{Once: true}, s.reserve()
}

func (onceSession) Ask(context.Context) (*journal.Grant, error) { return nil, nil }

func (s onceSession) Redeem(ctx context.Context) (*journal.Grant, error) {
	refusal := errUnknownToken
	if s.job.Resumed {
		refusal = errLost
	}
	var credential json.RawMessage
	err := s.insist(ctx, "unwrap", refusal, atOnce(func() bool {
		credential = s.newCredential()
		id := identityOf(credential)
		id.token, id.inWindow = s.job.Token.Text.Reveal(), true
		return s.redeem(id)()()
	}))
	if err != nil {
		return nil, err
	}
	s.process.answered = true
	return answerWith(credential), nil
}

// Complete is the engine's first step after saving a reply, so by then the reply must be safe. The engine
// tries that save twice.
func (s onceSession) Complete(ctx context.Context, answer *journal.Grant) (bool, error) {
	const login = ` and a login"`
	p, id := s.process, s.live(identityOf(answer.Data).name)
	done := bytes.HasSuffix(answer.Data, []byte(login))
	if id.loggedIn && !done && !p.dead {
		s.violate(errDoubled, "%s logs in again, though the first reply was saved", id.name)
	}
	if !p.dead && !p.readOnly && !p.roomTaken && p.ioErrors < 2 {
		// A run that begins on a full disk holds no room for the login's reply.
		id.inWindow, id.loggedIn = false, id.loggedIn || done && (p.answered || !p.full)
	}
	if done {
		return false, nil
	}
	if err := s.insist(ctx, "login", errRevoked, s.works(answer.Data)); err != nil {
		return false, err
	}
	answer.Data = json.RawMessage(string(answer.Data[:len(answer.Data)-1]) + login)
	return true, nil
}
