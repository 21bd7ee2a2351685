package sim

import (
	"context"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/once"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

const (
	agentKind = "agent"
	// handoffFile holds the name of a node, a blank, and the token with which the agent is to register it.
	handoffFile = "/srv/agent/handoff"
)

// agentTarget hands the token to an agent, which spends it when it is restarted: a Nomad client, Consul's
// auto_config.
func agentTarget(w *world, p *process, fs *disk.FS) target.Target {
	return model{
		world: w, process: p, fs: fs, kind: agentKind,
		exchange:   func(x modelExchange) target.Exchange { return agentExchange{x} },
		credential: func(c modelCredential) target.Credential { return agentCredential{c} },
	}
}

// startAgent is the agent, restarted with the files of the named node.
func (w *world) startAgent(node string) {
	if w.known(node) != nil {
		return
	}
	id := w.nodes[node]
	w.turnedAway[node] = w.drive.read(handoffFile) != handoff(id) || !w.redeem(id)()()
	if registered := w.known(node); registered != nil {
		registered.machine = id.machine // which may have been copied since it handed the token over
	}
}

func handoff(id identity) string { return id.name + " " + id.token }

type agentExchange struct{ modelExchange }

func (agentExchange) Recover(context.Context) (*journal.Grant, error) { return nil, once.ErrUnspent }

func (x agentExchange) Redeem(context.Context) (*journal.Grant, error) {
	grant := grantOf(x.newCredential())
	grant.RedeemedByAgent = true
	id := x.identify(grant.Data)
	id.machine = x.machine
	x.nodes[id.name] = id
	if _, err := x.fs.Write(disk.File{Path: handoffFile, Data: []byte(handoff(id)), Mode: 0o600}); err != nil {
		return nil, err
	}
	return grant, nil
}

type agentCredential struct{ modelCredential }

func (c agentCredential) Complete(ctx context.Context) (bool, error) {
	if c.known(c.ID()) == nil && !c.turnedAway[c.ID()] {
		return false, fault.New(fault.Unreachable, "the agent has not registered")
	}
	if err := c.prove(ctx, "await", target.ErrRevoked); err != nil {
		return false, err
	}
	return false, c.takeBack()
}

// takeBack removes the token that was handed over for this credential.
func (c agentCredential) takeBack() error {
	data, err := c.fs.ReadIfPresent(handoffFile, 1<<10)
	if err == nil && (data == nil || strings.HasPrefix(string(data), c.ID()+" ")) {
		_, err = c.fs.RemoveAll(disk.Leftover(handoffFile), handoffFile)
	}
	return err
}

func (c agentCredential) Remove(inUse func(string) bool) ([]string, error) {
	if err := c.takeBack(); err != nil {
		return nil, err
	}
	return c.modelCredential.Remove(inUse)
}
