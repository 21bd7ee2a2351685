//go:build lab

package faults_test

import (
	"path/filepath"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// A point is where a fault strikes: after the first step at which it is true of the steps so far.
type point func([]lab.Step) bool

// points returns the turning points of a join, or at full size one for each step that matters to the fault.
func (f faults) points(matters func(lab.Step) bool) (points []point) {
	if !lab.FullSize() {
		return []point{connected, intentSaved, tokenSent, answerSaved}
	}
	for n := range countSteps(f.steps, matters) {
		points = append(points, func(steps []lab.Step) bool { return countSteps(steps, matters) > n })
	}
	return points
}

func connected(steps []lab.Step) bool { return countSteps(steps, usesNetwork) > 0 }

func intentSaved(steps []lab.Step) bool { return countSteps(steps, savesJournal) > 0 }

func answerSaved(steps []lab.Step) bool { return countSteps(steps, savesJournal) > 1 }

func tokenSent(steps []lab.Step) bool {
	return intentSaved(steps) && steps[len(steps)-1].Call == "send"
}

// then returns a hook for a trace, which calls act once.
func (reached point) then(act func([]lab.Step)) func([]lab.Step) {
	done := false
	return func(steps []lab.Step) {
		if !done && reached(steps) {
			done = true
			act(steps)
		}
	}
}

func usesNetwork(s lab.Step) bool { return s.Call == "connect" || s.Call == "send" }

func savesJournal(s lab.Step) bool { return s.From != "" && filepath.Base(s.Path) == "default.json" }

func countSteps(steps []lab.Step, match func(lab.Step) bool) (n int) {
	for _, step := range steps {
		if match(step) {
			n++
		}
	}
	return n
}
