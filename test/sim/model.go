package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
	"github.com/tokenjoin/tokenjoin/internal/join"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

var errUnknownToken = errors.New("the server does not know the token")

// model is a target that has the shape of a protocol, and none of its detail.
type model struct {
	*world
	process *process
	session func(modelSession) join.Session
}

func modelToken(n int) string { return fmt.Sprintf("token-%d", n) }

func (model) Kind() string               { return "model" }
func (model) NewOptions() config.Options { return nil }
func (model) Tokenless(config.Join) bool { return false }

func (m model) Parse(text secret.Value) (*join.Token, error) {
	if !strings.HasPrefix(text.Reveal(), "token-") {
		return nil, join.ErrOtherKind
	}
	return &join.Token{Kind: m.Kind(), Text: text}, nil
}

func (m model) Open(job join.Job) (join.Session, error) { return m.session(modelSession{m, job}), nil }

// modelSession is what the shapes share. A credential is a JSON string that starts with its identity's name.
type modelSession struct {
	model
	job join.Job
}

// newCredential never repeats itself, as a random key would not.
func (w *world) newCredential() json.RawMessage {
	w.serial++
	return fmt.Appendf(nil, `"id%d secret"`, w.serial)
}

func identityOf(credential json.RawMessage) identity {
	name, _, _ := strings.Cut(string(credential[1:]), " ")
	return identity{name: name, proof: name + " secret"}
}

func answerWith(credential json.RawMessage) *journal.Grant {
	return &journal.Grant{Data: credential, Details: map[string]string{"certificate": identityOf(credential).name}}
}

// call makes a request whose reply is yes or no.
func (s modelSession) call(ctx context.Context, name string, r request[bool]) (bool, error) {
	if ctx.Err() == nil {
		if yes, heard := exchange(&s.network, s.process, name, r); heard {
			return yes, nil
		}
		time.Sleep(time.Second)
	}
	return false, fault.New(fault.Unreachable, "no reply to %s", name)
}

// insist makes a request to which no is a refusal.
func (s modelSession) insist(ctx context.Context, name string, refusal error, r request[bool]) error {
	yes, err := s.call(ctx, name, r)
	if err == nil && !yes {
		return fault.New(fault.Refused, "%w", refusal)
	}
	return err
}

func (s modelSession) reserve() error {
	files, err := s.Files(answerWith(json.RawMessage(`"draft"`)))
	s.job.Reserve(files...)
	return err
}

func (s modelSession) Files(answer *journal.Grant) ([]disk.File, error) {
	files := []disk.File{
		{Path: outDir + "/credential", Data: answer.Data, Mode: 0o600},
		{Path: outDir + "/settings", Data: []byte("the same for every identity"), Mode: 0o644},
	}
	if s.job.Spec.Owner == "" {
		return files, nil
	}
	account, err := machine.LookupAccount(s.job.Spec.Owner)
	files[0].Owner, files[1].Owner = &account.Owner, &account.Owner
	return files, err
}

func (s modelSession) Settle(ctx context.Context, _ *journal.Grant) error {
	_, err := s.call(ctx, "settle", atOnce(func() bool { return true }))
	return err
}

func (s modelSession) Verify(ctx context.Context, answer *journal.Grant) error {
	return s.insist(ctx, "verify", errRevoked, s.works(answer.Data))
}

func (s modelSession) works(credential json.RawMessage) request[bool] {
	return atOnce(func() bool { return s.live(identityOf(credential).name) != nil })
}

func (modelSession) Close() {}
