package sim

import "slices"

// request is a request as a server sees it. What it finds on arrival may be stale by the time that it acts.
type request[Reply any] func() (act func() Reply)

// network holds the requests that their clients have given up on. They are timed by the requests that
// overtake them, and not by the clock, since the engine's pauses have a jitter that no seed controls.
type network struct{ delayed []*delayed }

type delayed struct {
	behind int
	land   func()
}

// overtake lets n requests pass the delayed ones.
func (n *network) overtake(requests int) {
	n.delayed = slices.DeleteFunc(n.delayed, func(d *delayed) bool {
		if d.behind -= requests; d.behind <= 0 {
			d.land()
		}
		return d.behind <= 0
	})
}

// exchange sends a request, and reports whether the process heard the reply.
func exchange[Reply any](n *network, p *process, name string, arrive request[Reply]) (reply Reply, heard bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fault := p.step("send", name)
	if p.dead && fault != stray {
		return reply, false
	}
	var held *delayed
	switch fault {
	case drop:
	case late1, stray:
		held = &delayed{1, func() { arrive()() }}
	case late2:
		held = &delayed{2, func() { arrive()() }}
	case slow:
		act := arrive()
		held = &delayed{2, func() { act() }}
	case twice:
		arrive()()
		fallthrough
	default:
		reply, heard = arrive()(), fault != mute
	}
	if n.overtake(1); held != nil {
		n.delayed = append(n.delayed, held)
	}
	if heard {
		p.step("receive", name)
	}
	return reply, heard && !p.dead
}

// atOnce is a request that is judged and carried out in one step.
func atOnce[Reply any](act func() Reply) request[Reply] { return func() func() Reply { return act } }
