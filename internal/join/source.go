package join

import (
	"context"
	"log/slog"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Source is a kind of place where tokens are left. One that this machine lacks finds nothing, at once and
// with no error. The engine retries its temporary errors.
type Source interface {
	// Kind is the source's name under `source:`.
	Kind() string
	// CheckKey rejects a key that could never name one of its places.
	CheckKey(key string) error
	// Search looks in the source's usual places.
	Search(ctx context.Context) (Findings, error)
	// Read returns what one place holds, which is empty if nothing.
	Read(ctx context.Context, key string) (secret.Value, error)
	// Erase removes a spent token from one place, and is safe to repeat. It returns nil once the token is
	// durably gone, a [ReadOnlyError] if it never can be from here, and any other error to be tried again.
	Erase(ctx context.Context, e Erasure) error
}

// Watcher is a source in which a token can turn up later.
type Watcher interface {
	// Watch returns a channel that is signalled whenever another search is worthwhile, until ctx ends. It
	// returns nil if this machine lacks the source.
	Watch(ctx context.Context) <-chan struct{}
}

// Streamer is a source with places, such as a pipe, that keep nothing once they are read.
type Streamer interface {
	IsStream(key string) bool
}

// Cacher is a source with places into which another program copies tokens, whichever source they came from.
// They supply no token, and are erased like any other place.
type Cacher interface {
	// Cached lists the keys of the places that hold a token which match accepts. A key that is followed by "#"
	// and more names a part of the same place.
	Cached(ctx context.Context, match func(text string) bool) []string
}

// Concealer is a [Cacher] whose places are files on this machine, some of which any user can read.
type Concealer interface {
	Cacher
	// Conceal overwrites what match accepts in those, and returns the keys of the ones that it changed. It
	// must never touch a place from which a token could be taken.
	Conceal(ctx context.Context, match func(text string) bool) (changed []string, err error)
}

// Remote is a source across the network. It is asked after the others, whose config says how to reach it, and
// only while the machine has a join to make. Its Search finds nothing.
type Remote interface {
	// NewSettings returns the struct behind its top-level section of the config, which is named by its kind.
	NewSettings() config.Options
	// Ask searches it. A failure that concerns only some places is not returned: Read reports it for those.
	Ask(ctx context.Context, q Query) (Reply, error)
}

// Reply is what a [Remote] turned up.
type Reply struct {
	Findings
	// Partial is set when some of it did not answer, so that config may be missing.
	Partial bool
}

// Query is how to search a [Remote].
type Query struct {
	Settings config.Options
	// Keys are the places that the config or the journal names.
	Keys []string
	// Hurried is set when a token from another source is waiting, and Optional when none need be found.
	Hurried, Optional bool
	Log               *slog.Logger
}

// Group is a source in which one key under `source:` can stand for several places.
type Group interface {
	// Places lists the keys to read for a join whose config names key.
	Places(key, join string) []string
}

// Findings is what a search turned up.
type Findings struct {
	// Searched describes where it looked, and is empty if this machine lacks the source.
	Searched string
	Offers   []Offer
	Configs  []config.Document
	// Ignored describes what looks meant for tokenjoin and is not understood.
	Ignored []string
	// Instance is the platform's id for this machine, if it has one.
	Instance string
}

// Offer is text that should be a token for the named join.
type Offer struct {
	Join string
	Key  string
	Text secret.Value
	// Err is why the place could not be read. It holds up this join alone.
	Err error
}

// Erasure is one copy to remove.
type Erasure struct {
	Key string
	// Spent reports whether text is the token. A place that holds anything else by now is left alone.
	Spent func(text string) bool
	// Session and Answer serve a source whose places only the joined server can write. It asserts on the
	// session for the method that it needs.
	Session Session
	Answer  *journal.Grant
}

// ReadOnlyError says why a copy is beyond this machine's reach.
type ReadOnlyError struct {
	Reason string
	// Command removes the copy from outside, where there is such a command.
	Command string
}

func (e *ReadOnlyError) Error() string { return e.Reason }

// Activator puts new credentials to use.
type Activator interface {
	// Check finds what would make Activate fail, while the token is still unspent.
	Check(spec config.Join) error
	Activate(ctx context.Context, spec config.Join, details map[string]string) error
}
