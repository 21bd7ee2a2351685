package join

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// among returns a test for the tokens with the given digests.
func (e *Engine) among(digests []string) func(text string) bool {
	return func(text string) bool {
		token, _ := e.Parse(secret.New(text))
		return token != nil && slices.Contains(digests, token.digest())
	}
}

// Spent returns a test for the tokens that no join has any more use for. With an error, it still knows those
// of the records that could be read.
func (e *Engine) Spent() (match func(text string) bool, err error) {
	digests, err := e.finished()
	return e.among(digests), err
}

func (e *Engine) finished() (digests []string, failure error) {
	names, failure := e.Journal.Names()
	for _, name := range names {
		record, err := e.Journal.Load(name)
		if err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		for _, digest := range record.Spent {
			// Settling may need the token.
			if current := record.Current; current == nil || digest != current.Token || !current.Todo.Settle {
				digests = append(digests, digest)
			}
		}
	}
	return digests, failure
}

// conceal hides every token, spent or not, where any user could read it.
func (e *Engine) conceal(ctx context.Context) (copies []journal.Copy, failure error) {
	isToken := func(text string) bool {
		token, _ := e.Parse(secret.New(text))
		return token != nil
	}
	for _, source := range e.Sources {
		if concealer, ok := source.(Concealer); ok {
			keys, err := concealer.Conceal(ctx, isToken)
			for _, key := range keys {
				copies = append(copies, journal.Copy{Place: config.Place{Source: source.Kind(), Key: key}, State: journal.Erased})
			}
			failure = cmp.Or(failure, err)
		}
	}
	return copies, failure
}

// concealFirst is for a run that may go on to wait. Its join matters more than this.
func (e *Engine) concealFirst(ctx context.Context) {
	if _, err := e.conceal(ctx); err != nil && !errors.Is(err, fs.ErrPermission) {
		e.Log.Warn("a token may be readable by any user: " + err.Error())
	}
}

// Redact hides every token that any user could read, and erases the spent ones from this machine's other
// caches. It needs neither the network nor the lock, and leaves the journal as it is.
func (e *Engine) Redact(ctx context.Context) ([]journal.Copy, error) {
	copies, failure := e.conceal(ctx)
	digests, unread := e.finished()
	scrubbed, err := e.scrub(ctx, digests)
	return append(copies, scrubbed...), cmp.Or(failure, err, unread)
}

// scrub erases tokens from the caches that are on this machine.
func (e *Engine) scrub(ctx context.Context, digests []string) (copies []journal.Copy, failure error) {
	for _, source := range e.Sources {
		concealer, ok := source.(Concealer)
		if !ok || len(digests) == 0 {
			continue
		}
		for _, key := range concealer.Cached(ctx, e.among(digests)) {
			c, err := e.eraseAt(ctx, config.Place{Source: source.Kind(), Key: key}, Erasure{Spent: e.among(digests)})
			copies, failure = append(copies, c), cmp.Or(failure, err)
		}
	}
	return copies, failure
}
