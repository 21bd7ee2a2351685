// Package source says what the engine asks of each kind of place where tokens are left. The kinds themselves are
// under sources/.
package source

import (
	"context"
	"errors"
	"log/slog"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Source is a kind of place. One that this machine lacks finds nothing, at once and with no error. The engine retries
// its temporary errors.
type Source struct {
	// Kind is the source's name under `source:`.
	Kind string
	// CheckKey rejects a key that could never name one of its places.
	CheckKey func(key string) error
	// Read returns what one place holds, which is empty if nothing.
	Read func(ctx context.Context, key string) (secret.Value, error)
	// Erase removes a spent token from one place, and is safe to repeat. It returns nil once the token is durably
	// gone, a [ReadOnlyError] if it never can be from here, and any other error to be tried again.
	Erase func(ctx context.Context, e Erasure) error

	// Each of the rest is nil where the source cannot do it.

	// Search looks in the usual places of a source on this machine.
	Search func(ctx context.Context) (Findings, error)
	// Ask searches a source across the network. It comes after the others, whose config says how to reach it, and
	// only while the machine has a join to make. A failure that concerns only some places is left for Read to report.
	Ask func(ctx context.Context, q Query) (Reply, error)
	// NewSettings returns the struct behind the source's own top-level section of the config.
	NewSettings func() config.Options
	// Places lists the keys to read, where one key under `source:` stands for several places.
	Places func(key, join string) []string
	// Watch returns a channel that is signalled whenever another search is worthwhile, until ctx ends. The channel
	// is nil if this machine lacks the source.
	Watch func(ctx context.Context) <-chan struct{}
	// Version is set beside Watch. It changes whenever anything in the source that tokenjoin may read does.
	Version func(ctx context.Context) (string, error)
	// IsStream is set where the places are files. It picks out those, such as a pipe, that reading uses up.
	IsStream func(key string) bool
	// Cached lists the places into which another program has copied a token that match accepts. They supply no
	// token, and are erased like any other. A key that is followed by "#" and more names a part of the same place.
	Cached func(ctx context.Context, match func(text string) bool) []string
	// Conceal is set where those copies are files on this machine. It overwrites what match accepts in the ones that
	// any user can read, and never in a place from which a token could be taken.
	Conceal func(ctx context.Context, match func(text string) bool) (changed []string, err error)
	// Remember stores what will spare later runs some of the work of Cached. Only a command that may write calls it.
	Remember func()
}

// Set is the sources, in the order of the search. Config from a later one overrides that from an earlier.
type Set []Source

// Find returns the source of a kind. On an error, it is one that can do nothing.
func (s Set) Find(kind string) (Source, error) {
	for _, source := range s {
		if source.Kind == kind {
			return source, nil
		}
	}
	return Source{}, fault.New(fault.Local, "the journal names the source %q, which this tokenjoin lacks", kind).
		Next("upgrade tokenjoin")
}

// Remember calls that of each source which has one.
func (s Set) Remember() {
	for _, source := range s {
		if source.Remember != nil {
			source.Remember()
		}
	}
}

// IsRemote reports whether a place is across the network.
func (s Set) IsRemote(place config.Place) bool {
	source, _ := s.Find(place.Source)
	return source.Ask != nil
}

// IsFile reports whether a place is on disk, where an image would capture it.
func (s Set) IsFile(place config.Place) bool {
	source, _ := s.Find(place.Source)
	return source.IsStream != nil
}

// IsStream reports whether reading a place uses it up.
func (s Set) IsStream(place config.Place) bool {
	source, _ := s.Find(place.Source)
	return source.IsStream != nil && source.IsStream(place.Key)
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
	// Name is the platform's name for it, which goes with Hardware.
	Name string
	// Hardware lists ids that a change of the machine keeps and a copy does not. A source gives them if its Instance
	// changes in both cases.
	Hardware []string
	// Hosted is set by the source through which an instance hears from its LXD or Incus host.
	Hosted *Hosted
}

// Offer is text that should be a token for the named join.
type Offer struct {
	Join string
	Key  string
	Text secret.Value
	// Err is why the place could not be read. It holds up this join alone.
	Err error
}

// Query is how to search a source across the network.
type Query struct {
	Settings config.Options
	// Keys are the places that the config or the journal names.
	Keys []string
	// Hurried is set when a token from another source is waiting, and Optional when none need be found.
	Hurried, Optional bool
	Log               *slog.Logger
}

// Reply is what such a search turned up.
type Reply struct {
	Findings
	// Partial is set when some of it did not answer, so that config may be missing.
	Partial bool
}

// Erasure is one place to clear.
type Erasure struct {
	Key string
	// Spent reports whether text is the token. A place that holds anything else by now is left alone.
	Spent func(text string) bool
	// Host is the joined server, for a place that only a server can write. It may be nil.
	Host Host
}

// ReadOnlyError says why a place is beyond this machine's reach.
type ReadOnlyError struct {
	Reason string
	// Command removes the token from outside, where there is such a command.
	Command string
}

func (e *ReadOnlyError) Error() string { return e.Reason }

// ErrTwoTokens means that one join was offered different tokens.
var ErrTwoTokens = errors.New("two different tokens")

// MaxToken bounds the text that a token is read from.
const MaxToken = 64 << 10

// ErrTokenTooLarge is matched by what [TooLarge] returns.
var ErrTokenTooLarge = errors.New("over the limit of 64 KiB for a token")

// TooLarge is the error for text beyond [MaxToken].
func TooLarge() error {
	return fault.New(fault.Usage, "%w", ErrTokenTooLarge).Next("check that it holds the token and nothing else")
}
