package lab

import "os/exec"

// A Killer kills each command that it runs at a later step than the one before, until one runs to its end.
//
// Unless the tests run at full size, it passes over the steps that leave a later run nothing new to find: a sync, a
// connection that has carried nothing, and an empty file, unless that is the first step after a request.
type Killer struct {
	// Step is the number of the step after which the last command was killed.
	Step int
}

// Run runs a command and kills it.
func (k *Killer) Run(t T, cmd *exec.Cmd) Traced {
	t.Helper()
	run := Trace{KillWhen: func(steps []Step) bool {
		return len(steps) > k.Step && (fullSize || leavesMore(steps))
	}}.Run(t, cmd)
	k.Step = len(run.Steps)
	return run
}

func leavesMore(steps []Step) bool {
	switch last := len(steps) - 1; steps[last].Call {
	case "sync", "connect":
		return false
	case "create":
		return last > 0 && steps[last-1].Call == "send"
	}
	return true
}
