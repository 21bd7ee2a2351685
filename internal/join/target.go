package join

import (
	"context"
	"encoding/json"
	"log/slog"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Target is a kind of server that can be joined.
type Target interface {
	// Kind is the target's name, and the name of its section in the config.
	Kind() string
	NewOptions() config.Options
	// Parse reads text from which blanks and quotes are gone. Errors other than ErrOtherKind are final.
	Parse(text secret.Value) (*Token, error)
	// Tokenless reports whether spec is worth an attempt with no token at all.
	Tokenless(spec config.Join) bool
	// Open touches neither the disk nor the network.
	Open(job Job) (Session, error)
}

// Session is one attempt at one join. A temporary error from any method ends it, and the engine later opens
// another from the journal. Every method but Redeem must therefore be safe to repeat.
type Session interface {
	// Prepare does all that can fail without spending the token, proves the server, and writes nothing.
	Prepare(ctx context.Context) (Plan, error)
	// Ask returns the answer if the claim has already won, or else nil. It comes before every Redeem, and
	// after every refusal.
	Ask(ctx context.Context) (*journal.Grant, error)
	// Redeem spends the token. The plan's claim is durable by now.
	Redeem(ctx context.Context) (*journal.Grant, error)
	// Files returns the credentials, in the order in which they should appear.
	Files(answer *journal.Grant) ([]disk.File, error)
	// Settle makes sure that the token yields nothing more. The files are durable by now. If it changes the
	// answer's Data, they are written again.
	Settle(ctx context.Context, answer *journal.Grant) error
	// Verify asks the server whether the installed credentials work.
	Verify(ctx context.Context, answer *journal.Grant) error
	Close()
}

// Job is all that a session is told.
type Job struct {
	Spec config.Join
	// Token is nil when there is none, or it is gone from its source.
	Token *Token
	// Claim is from an earlier attempt that may have reached the server. Resumed says that it was for this
	// very token.
	Claim   json.RawMessage
	Resumed bool
	// Refused says that the server's last word on that attempt was a clear no.
	Refused bool
	// Known is every attempt at this kind of target that the journal holds, this join's included.
	Known []Known
	// Leaving says that the join is being given up, while the others in Known go on.
	Leaving bool
	// Reserve proves that files can be written, and holds room for them. Prepare calls it with as much of
	// their content as is known, before it waits for any server. A failure ends Prepare's context.
	Reserve func(files ...disk.File)
	Log     *slog.Logger
}

// Known is an attempt from the journal.
type Known struct {
	Join   string
	Claim  json.RawMessage
	Answer *journal.Grant
	// Inherited is set when it was made by the machine that this one was copied from.
	Inherited bool
}

// Data is the target's own part of the attempt: its answer, or else its claim.
func (k Known) Data() json.RawMessage {
	if k.Answer != nil {
		return k.Answer.Data
	}
	return k.Claim
}

// Plan is the outcome of Prepare.
type Plan struct {
	// Claim is saved before the token is sent, and lets a later session ask whether it won.
	Claim json.RawMessage
	// Once is set when the server gives its answer once, and cannot be asked for it again.
	Once bool
	// Details are for `check` to show.
	Details map[string]string
}

// Folder returns the folder in which the join has written its files before, if any.
func (j Job) Folder() string {
	for _, k := range j.Known {
		if k.Join == j.Spec.Name && k.Answer != nil {
			return k.Answer.Details["out"]
		}
	}
	return ""
}
