package join

import (
	"context"
	"encoding/json"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// A [Session] may be any of what follows as well.

// Teller is a session with secrets for `files:` to render.
type Teller interface {
	// Values returns what JSON could hold.
	Values(answer *journal.Grant) (map[string]any, error)
}

// Completer is a session whose answer is only the means to get the credentials.
type Completer interface {
	// Complete makes the next request and adds its reply to the answer, which is saved before the next call.
	// It reports false, without touching the network, when nothing is left to ask for.
	Complete(ctx context.Context, answer *journal.Grant) (added bool, err error)
}

// Refresher is a session whose answer holds copies of what the server keeps, and that may since have changed.
type Refresher interface {
	// Refresh reads them again. It makes no new credential, and leaves the answer as it was if it fails.
	Refresh(ctx context.Context, answer *journal.Grant) error
}

// Renewer is a session whose credentials can be made to last with no new token. Its job's Claim is that of a
// renewal which may have reached the server.
type Renewer interface {
	// Term touches no network.
	Term(attempt *journal.Attempt) (Term, error)
	// Propose proves the server and changes nothing. A claim, if it returns one, is durable before Renew.
	Propose(ctx context.Context, answer *journal.Grant, force bool) (claim json.RawMessage, err error)
	// Renew leaves answer as it is. It is called again, after Propose, whenever its outcome was unclear.
	Renew(ctx context.Context, answer *journal.Grant) (Renewal, error)
}

// Term says when credentials are to be renewed, or else why they never are.
type Term struct {
	Due   time.Time
	Never string
}

// Renewal is what a [Renewer] got.
type Renewal struct {
	Answer *journal.Grant
	// Reissued is set when the credentials are others than before, and Overlaps when the old ones still work.
	Reissued, Overlaps bool
	// Last is why there can be no further renewal, if so.
	Last error
}

// Leaver is a session whose identity lives on at its server when the files are gone.
type Leaver interface {
	// Chores is how an operator ends that identity. It touches no network.
	Chores(attempt *journal.Attempt) ([]journal.ManualStep, error)
}

// Revoker is a [Leaver] whose server lets a client give up its own identity.
type Revoker interface {
	Leaver
	// Revoke is safe to repeat, and returns what the server would not let it do.
	Revoke(ctx context.Context, attempt *journal.Attempt) (left []journal.ManualStep, err error)
}

// Resetter is a session whose credentials are not just the files that it wrote, whole.
type Resetter interface {
	// Reset undoes on disk what an accepted attempt did, and returns the files that it removed or edited. It
	// is safe to repeat, and tells no server.
	Reset(attempt *journal.Attempt) (files []string, err error)
}
