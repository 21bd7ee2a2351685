package pinned

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

const (
	// headStart is how long an address may stay silent before the next is tried beside it.
	headStart = 100 * time.Millisecond
	// probeLimit is how long an address has to answer at all. It is generous for a server that a fleet is
	// calling at once, since giving up only adds to its load.
	probeLimit = 30 * time.Second
	// connectLimit ends a connection attempt before the kernel's SYN backoff grows long.
	connectLimit = 5 * time.Second
)

// Probe asks a server something harmless, to learn that it is there and who it is.
type Probe[T any] func(context.Context, *Client) (T, error)

// Entrant is an address that has answered its probe, with the connection still open.
type Entrant[T any] struct {
	*Client
	Reply T
	err   error
}

// Race probes addresses in order, overlapping those that are slow, and yields them as they answer.
type Race[T any] struct {
	probe   Probe[T]
	clients []*Client
	// byHost holds, for a client that sends another server name, one that sends its address's host.
	byHost   map[*Client]*Client
	started  int
	running  int
	finished chan Entrant[T]
	failures []error
	ctx      context.Context //nolint:containedctx // Probes outlive the call to Next that starts them.
	cancel   context.CancelFunc
}

// NewRace prepares a race. Nothing is sent before the first call to Next.
func NewRace[T any](n Network, addresses []string, trust Trust, probe Probe[T]) *Race[T] {
	dial := n.Dial
	n.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, connectLimit)
		defer cancel()
		return dial(ctx, network, address)
	}
	r := &Race[T]{probe: probe, finished: make(chan Entrant[T], len(addresses)), byHost: map[*Client]*Client{}}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	for _, address := range addresses {
		c := n.Client(address, trust)
		r.clients = append(r.clients, c)
		host, _, _ := net.SplitHostPort(address)
		if _, err := netip.ParseAddr(host); err != nil && host != "" && len(trust.Names) > 0 && trust.Names[0] != host {
			named := trust
			named.Names = append([]string{host}, trust.Names...)
			r.byHost[c] = n.Client(address, named)
		}
	}
	return r
}

// Next returns the next address to answer. When none is left, or ctx ends, its error accounts for all that
// did not.
func (r *Race[T]) Next(ctx context.Context) (*Entrant[T], error) {
	for r.running > 0 || r.started < len(r.clients) {
		var stagger <-chan time.Time
		if r.started < len(r.clients) {
			go r.run(r.clients[r.started])
			r.started++
			r.running++
			stagger = time.After(headStart)
		}
		select {
		case e := <-r.finished:
			r.running--
			if e.err == nil {
				return &e, nil
			}
			r.failures = append(r.failures, Failure(e.Address, e.err))
		case <-stagger:
		case <-ctx.Done():
			return nil, r.verdict()
		}
	}
	return nil, r.verdict()
}

func (r *Race[T]) run(c *Client) {
	ctx, cancel := context.WithTimeout(r.ctx, probeLimit)
	defer cancel()
	reply, err := r.probe(ctx, c)
	// A load balancer may know the server only by its address, and not by a name such as server.dc1.consul.
	if other := r.byHost[c]; other != nil && err != nil && c.Seen().Chain == nil && !IsDial(err) {
		if again, failure := r.probe(ctx, other); other.Seen().Chain != nil {
			c, reply, err = other, again, failure
		}
	}
	r.finished <- Entrant[T]{c, reply, err}
}

// IsDial reports whether a request failed because no connection could be made.
func IsDial(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// Silent counts the addresses that have neither answered nor proven to be some other server.
func (r *Race[T]) Silent() int {
	silent := r.running + len(r.clients) - r.started
	for _, err := range r.failures {
		if fault.IsTemporary(err) {
			silent++
		}
	}
	return silent
}

// Close ends the probes and drops every connection.
func (r *Race[T]) Close() {
	r.cancel()
	for _, c := range r.clients {
		c.Hangup()
	}
	for _, c := range r.byHost {
		c.Hangup()
	}
}

// ErrUnreached means that no address led to the server, so that nothing was asked of it.
var ErrUnreached = errors.New("cannot reach the server")

// verdict is final only when no address is silent. Behind NAT a listed address may be a stranger's, while the
// right one is just not up yet.
func (r *Race[T]) verdict() error {
	all := failures(r.failures)
	if r.running > 0 {
		all = append(all[:len(all):len(all)], fmt.Errorf("no answer yet from %s", r.unanswered()))
	}
	verdict := fault.New(fault.Unreachable, "%w: %w", ErrUnreached, all).
		Next("check the network and the server, then run again; behind NAT, give the address with %s", setting.Address)
	if errors.Is(all, ErrBusy) {
		verdict = verdict.Next("wait until the server has less to do, or raise %s", setting.Timeout)
	}
	if errors.Is(all, ErrUnproven) {
		verdict = fault.New(fault.Unproven, "the server could not be proven, so it was sent nothing: %w", all).
			Next("check that the token was made by this server, that any ca_file holds its CA, " +
				"and that nothing in between intercepts TLS")
		verdict.Temporary = r.Silent() > 0
	}
	for _, err := range r.failures {
		verdict.RetryAfter = max(verdict.RetryAfter, fault.Of(err).RetryAfter)
	}
	return verdict
}

func (r *Race[T]) unanswered() string {
	var addresses []string
	for _, c := range r.clients[:r.started] {
		addresses = append(addresses, c.Address)
	}
	if r.running < len(addresses) {
		return fmt.Sprintf("%d of %s", r.running, strings.Join(addresses, ", "))
	}
	return strings.Join(addresses, ", ")
}

// failures is a list of errors that prints on one line.
type failures []error

func (f failures) Unwrap() []error { return f }

func (f failures) Error() string {
	texts := make([]string, len(f))
	for i, err := range f {
		texts[i] = err.Error()
	}
	return strings.Join(texts, "; ")
}

// Failure classifies a request to address that got no usable answer.
func Failure(address string, err error) error {
	classified := fault.Is(err, fault.Unreachable) || fault.Is(err, fault.Unproven)
	if classified && strings.HasPrefix(err.Error(), address+": ") {
		return err // a probe has classified it already
	}
	if u, ok := errors.AsType[*url.Error](err); ok {
		err = u.Err
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" && !strings.HasPrefix(err.Error(), "proxy") {
		err = op.Err
	}
	switch {
	case errors.Is(err, ErrUnproven):
		return fault.New(fault.Unproven, "%s: %w", address, err).Next("check what answers at that address")
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		err = errors.New("no answer in time")
	}
	failure := fault.New(fault.Unreachable, "%s: %w", address, err).
		Next("check the network and the server, then run again")
	failure.RetryAfter = fault.Of(err).RetryAfter
	return failure
}
