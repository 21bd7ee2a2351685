// Package handoff gives a token to an agent that spends it itself, as with Consul's auto_config and Nomad's clients.
//
// tokenjoin writes the token to a file, the engine starts the agent, and tokenjoin waits until the agent has saved
// what the servers gave it. An agent that has such state ignores a token, so its old state is set aside meanwhile.
package handoff

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

const (
	// previous ends the name of a state file that has been set aside.
	previous = ".previous"
	// MaxState bounds the size of a state file.
	MaxState = 256 << 20

	// One attempt watches the agent for so long, and looks so often.
	patience = 5 * time.Second
	interval = 100 * time.Millisecond
)

// Agent is the files through which an agent takes a token.
type Agent struct {
	FS *disk.FS
	// Token is the file from which the agent reads the token. Its Data is empty if the token is gone from its source.
	Token disk.File
	// State are the files that hold the agent's identity. The first is the one that Joined reads, so it is
	// the last to be put back.
	State []string
	// Joined reports whether the agent has saved enough to do without the token.
	Joined func() (bool, error)
}

// Handed reports whether the agent has been given this very token.
func (a Agent) Handed() bool {
	there, err := a.FS.ReadIfPresent(a.Token.Path, len(a.Token.Data))
	return err == nil && string(there) == string(a.Token.Data)
}

// Hand writes the token. With anew it first sets the agent's state aside, but only once for each token.
func (a Agent) Hand(anew bool) error {
	if anew && !a.Handed() {
		if err := a.setAside(); err != nil {
			return err
		}
	}
	_, err := a.FS.Write(a.Token)
	return err
}

func (a Agent) setAside() error {
	joined, _ := a.Joined() // state that cannot be read is no identity
	for _, path := range a.State {
		// What the agent has made of an earlier token that never worked must not displace the identity before that.
		if joined || a.FS.Missing(path+previous) {
			if err := a.copy(path, path+previous); err != nil {
				return err
			}
		}
	}
	_, err := a.FS.RemoveAll(a.State...)
	return err
}

func (a Agent) copy(from, to string) error {
	data, err := a.FS.ReadIfPresent(from, MaxState)
	if err == nil && data != nil {
		_, err = a.FS.Write(disk.File{Path: to, Data: data, Mode: 0o600, Owner: a.Token.Owner})
	}
	return err
}

// Await watches the agent for a while, and returns waiting if it has not joined by then. diagnose looks for a cause
// that the agent would only log. [ErrExpired] from it becomes [target.ErrRevoked], as the token can never work.
func (a Agent) Await(ctx context.Context, diagnose func() error, waiting error) error {
	if len(a.Token.Data) > 0 && a.FS.Missing(a.Token.Path) { // as when its folder has moved
		if err := a.Hand(false); err != nil {
			return err
		}
	}
	watch, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for again := true; again; again = retry.Sleep(watch, interval) {
		if joined, err := a.Joined(); joined || err != nil && !fault.IsTemporary(err) {
			return err
		}
	}
	cause := diagnose()
	switch joined, err := a.Joined(); {
	case joined || err != nil:
		return err
	case cause == nil || ctx.Err() != nil:
		return waiting
	case errors.Is(cause, ErrExpired):
		return fault.New(fault.Refused, "%w: %w", target.ErrRevoked, cause).Next("%s", fault.Of(cause).Hint)
	}
	return cause
}

// ErrExpired means that a token has run out.
var ErrExpired = errors.New("the token has expired")

// Expired returns [ErrExpired], with the next step, if a token has run out by the clock of a server's last answer.
func Expired(expires time.Time, server *pinned.Client, next string) error {
	if expires.IsZero() || server.Seen().Time.Before(expires) {
		return nil
	}
	return fault.New(fault.Refused, "%w, at %s", ErrExpired, expires.Format(time.RFC3339)).Next("%s", next)
}

// Finalize removes the token and the old state, once the agent has joined.
func (a Agent) Finalize() error {
	// The agent may not sync its state, and without that a power cut would need the token again.
	for _, path := range a.State {
		if a.FS.Missing(path) {
			continue
		} else if err := a.FS.Sync(path); err != nil {
			return err
		}
	}
	_, err := a.FS.RemoveAll(a.temporary()...)
	return err
}

// TakeBack removes the token. If the agent has not joined with it, the agent gets its old state back.
func (a Agent) TakeBack() (removed []string, err error) {
	if joined, _ := a.Joined(); !joined { // state that cannot be read is no identity
		for _, path := range slices.Backward(a.State) {
			if err := a.copy(path+previous, path); err != nil {
				return nil, err
			}
		}
	}
	return a.FS.RemoveAll(a.temporary()...)
}

// Paths lists all the files: the agent's state, what was set aside, and the token.
func (a Agent) Paths() []string { return slices.Concat(a.State, a.temporary()) }

func (a Agent) temporary() (paths []string) {
	for _, path := range a.State {
		paths = append(paths, path+previous)
	}
	return append(paths, a.Token.Path)
}
