package pinned

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

// Finder finds a server that passes a probe, and keeps the connection.
type Finder struct {
	Network     Network
	DefaultPort string
	// First are the user's own addresses.
	First []string
	Probe func(context.Context, *Client) error
	// Client is nil until Connect has succeeded.
	Client *Client

	race *Race[struct{}]
}

// Connect does nothing if there is a connection already.
func (f *Finder) Connect(ctx context.Context, addresses []string, trust Trust) error {
	if f.Client != nil {
		return nil
	}
	if addresses = Addresses(f.DefaultPort, f.First, addresses); len(addresses) == 0 {
		return fault.New(fault.Usage, "nothing says where the server's HTTPS API is").
			Next("give it with %s HOST:PORT, or `addresses` in the config", setting.Address)
	}
	instead, err := f.try(ctx, addresses, trust)
	if err == nil || instead == "" || ctx.Err() != nil {
		return err
	} else if _, failure := f.try(ctx, []string{instead}, trust); failure != nil {
		// The server that named it has been proven, and may yet name another or take over.
		return fault.New(fault.Unreachable, "%w; and in its place, %s", err, failure.Error()).
			Next("%s", fault.Of(err).Hint)
	}
	return nil
}

// try also returns the address that an unfit server has named in its place.
func (f *Finder) try(ctx context.Context, addresses []string, trust Trust) (string, error) {
	var mu sync.Mutex
	var hint, instead string
	f.Close()
	f.race = NewRace(f.Network, addresses, trust, func(ctx context.Context, c *Client) (struct{}, error) {
		err := f.Probe(ctx, c)
		if unfit, ok := errors.AsType[*UnfitError](err); ok {
			mu.Lock()
			defer mu.Unlock()
			hint, instead = unfit.Hint, cmp.Or(unfit.Instead, instead)
		}
		return struct{}{}, err
	})
	winner, err := f.race.Next(ctx)
	if err == nil {
		f.Client = winner.Client
		return "", nil
	}
	mu.Lock()
	defer mu.Unlock()
	if hint != "" && fault.Is(err, fault.Unreachable) {
		err = fault.Of(err).Next("%s", hint)
	}
	return instead, err
}

// Answered returns addresses with the one in use first.
func (f *Finder) Answered(addresses []string) []string {
	if f.Client == nil {
		return addresses
	}
	return Addresses(f.DefaultPort, []string{f.Client.Address}, addresses)
}

// Close drops every connection.
func (f *Finder) Close() {
	if f.race != nil {
		f.race.Close()
		f.race, f.Client = nil, nil
	}
}

// UnfitError is a probe's report of a server that answers, but cannot serve yet.
type UnfitError struct {
	Err  error
	Hint string
	// Instead is the address of a server that can, if this one has named any. It has to be proven in the same way.
	Instead string
}

func (e *UnfitError) Error() string { return e.Err.Error() }

func (e *UnfitError) Unwrap() error { return e.Err }

// Check runs a probe against one server, and classifies its failure.
func Check(ctx context.Context, c *Client, probe func(context.Context, *Client) error) error {
	err := probe(ctx, c)
	if err == nil || fault.Of(err).Class != fault.Local {
		return err
	}
	failure := fault.Of(Failure(c.Address, err))
	if unfit, ok := errors.AsType[*UnfitError](err); ok {
		return failure.Next("%s", unfit.Hint)
	}
	return failure
}
