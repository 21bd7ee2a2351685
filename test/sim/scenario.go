package sim

import (
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

const (
	tokenDir     = "/etc/tokenjoin"
	tokenFile    = tokenDir + "/token"
	stateDir     = "/var/lib/tokenjoin"
	journalFile  = stateDir + "/default.json"
	outDir       = "/srv/app/out"
	renderedFile = "/opt/app/rendered"
)

// Configs. The owner is a number that few machines have a name for.
const (
	restarting = "joins: {default: {restart: [app.service]}}"
	rendering  = `joins: {default: {restart: [app.service], owner: "54321:54321", files: [{path: ` + renderedFile + `, template: "<{{.certificate}}>"}]}}`
)

// protocol is a target and its server.
type protocol struct {
	name   string
	target func(*world, *process, *disk.FS) target.Target
	token  func(kind string, n int) string
	// askable is set when the server can say whether a claim has won.
	askable bool
	// real is set for the product's own target, which costs a TLS handshake for each connection.
	real bool
}

var (
	claimModel = protocol{name: "claim", target: claimTarget, token: modelToken, askable: true}
	onceModel  = protocol{name: "once", target: onceTarget, token: modelToken}
	realLXD    = protocol{name: "lxd", target: lxdTarget, token: lxdToken, askable: true, real: true}
)

// story is what the runs are meant to do. All but the first start on a machine that has joined.
type story string

const (
	first    story = "join"
	second   story = "second" // spend another token
	copied   story = "copy"   // the same, on a copy of the machine
	renewing story = "renew"
	leaving  story = "leave"
	quitting story = "quit" // leave after one run of a renewal
)

type scenario struct {
	protocol
	story  story
	config string
	// swaps makes a renewal end the old credential at once, as for a restricted LXD client.
	swaps bool
	// start is the world before the first run. It is made once.
	start *world
}

var scenarios = []*scenario{
	{protocol: claimModel, story: first},
	{protocol: claimModel, story: first, config: rendering},
	{protocol: claimModel, story: second, config: restarting},
	{protocol: claimModel, story: renewing, config: rendering},
	{protocol: claimModel, story: renewing, swaps: true},
	{protocol: claimModel, story: leaving, config: rendering},
	{protocol: onceModel, story: first},
	{protocol: onceModel, story: second, config: rendering},
	{protocol: realLXD, story: first},
	{protocol: realLXD, story: first, config: rendering, swaps: true},
	{protocol: realLXD, story: second},
	{protocol: realLXD, story: copied},
	{protocol: realLXD, story: renewing, config: restarting},
	{protocol: realLXD, story: renewing, swaps: true},
	{protocol: realLXD, story: leaving},
	{protocol: realLXD, story: quitting},
}

func (s *scenario) name() string {
	name := s.protocol.name + "-" + string(s.story)
	if s.config == rendering {
		name += "-files"
	}
	if s.swaps {
		name += "-restricted"
	}
	return name
}

// act is what the nth run is told to do.
func (s *scenario) act(run int) story {
	switch {
	case s.story != quitting:
		return s.story
	case run == 1:
		return renewing
	}
	return leaving
}

func scenarioNamed(name string) *scenario {
	if i := slices.IndexFunc(scenarios, func(s *scenario) bool { return s.name() == name }); i >= 0 {
		return scenarios[i]
	}
	return nil
}

// kinds lists the faults that can strike an operation. In net/http a stop races with the reply, and would not
// replay.
func (s *scenario) kinds(o op) []kind {
	return slices.DeleteFunc(o.kinds(), func(k kind) bool { return k == stop && s.real })
}
