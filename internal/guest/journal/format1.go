package journal

import (
	"encoding/json"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
)

// A record of format 1 is converted in memory each time it is read, and is replaced by the next save. That is one
// rename, so a crash leaves either format whole.

type recordV1 struct {
	Current *attemptV1 `json:"current"`
	Next    *attemptV1 `json:"next"`
	Spent   []string   `json:"spent"`
	Refused []string   `json:"refused"`
	Left    *struct {
		Kind     string           `json:"kind"`
		Instance machine.Identity `json:"instance"`
		Attempt  *attemptV1       `json:"attempt"`
		Chores   []ManualStep     `json:"chores"`
		Copies   []TokenLocation  `json:"copies"`
		Kept     []string         `json:"kept"`
	} `json:"left"`
}

type attemptV1 struct {
	Kind     string              `json:"kind"`
	Token    string              `json:"token"`
	Instance machine.Identity    `json:"instance"`
	Spec     config.Join         `json:"spec"`
	Claim    json.RawMessage     `json:"claim"`
	Answer   *Grant              `json:"answer"`
	Refusal  string              `json:"refusal"`
	Renewal  json.RawMessage     `json:"renewal"`
	Retired  []*Grant            `json:"retired"`
	Kept     []string            `json:"kept"`
	Files    []string            `json:"files"`
	Copies   []TokenLocation     `json:"copies"`
	Rendered map[string]Rendered `json:"rendered"`
	Todo     struct {
		Renew    bool `json:"renew"`
		Install  bool `json:"install"`
		Render   bool `json:"render"`
		Settle   bool `json:"settle"`
		Activate bool `json:"activate"`
	} `json:"todo"`
}

func (a *attemptV1) entry() *Entry {
	e := &Entry{
		Type: Type{Kind: a.Kind}, Token: a.Token, Machine: a.Instance, Settings: a.Spec,
		Claim: a.Claim, Refusal: a.Refusal, Grant: a.Answer, Files: a.Files, Unchanged: a.Kept,
		Todo: Todo{
			Complete: a.Todo.Install, Install: a.Todo.Install, Finalize: a.Todo.Settle,
			Render: a.Todo.Render || a.Todo.Install, Activate: a.Todo.Activate,
		},
	}
	if a.Kind == "nomad" && a.Answer != nil && a.Answer.RedeemedByAgent {
		e.Role = "client"
	}
	return e
}

// migrate returns nil for a record that makes no sense.
func (old *recordV1) migrate() *Record {
	r := &Record{Spent: old.Spent, Refused: old.Refused}
	if left := old.Left; left != nil {
		r.Left = &Departure{Kind: left.Kind, Machine: left.Instance, Kept: left.Kept}
		r.ManualSteps, r.Locations = left.Chores, left.Copies
		if left.Attempt != nil {
			e := left.Attempt.entry()
			e.Unchanged, e.Todo = nil, Todo{Install: e.Todo.Install}
			r.Obsolete, r.Rendered = []*Entry{e}, left.Attempt.Rendered
		}
	}
	if a := old.Current; a != nil {
		if a.Answer == nil || slices.Contains(a.Retired, nil) {
			return nil
		}
		r.addCurrent(a)
	}
	if a := old.Next; a != nil {
		e := a.entry()
		e.Grant, e.Locations = nil, a.Copies
		r.Pending = append(r.Pending, e)
	}
	return r
}

func (r *Record) addCurrent(a *attemptV1) {
	e := a.entry()
	r.Rendered = a.Rendered
	for _, grant := range a.Retired {
		retired := a.entry()
		retired.Grant, retired.Unchanged, retired.Todo = grant, nil, Todo{Revoke: true}
		r.Obsolete = append(r.Obsolete, retired)
	}
	// Format 1 made a grant current as soon as it came. One that had yet to be installed, or to be redeemed by its
	// agent, has not been shown to work.
	if a.Todo.Settle && (a.Todo.Install || a.Answer.RedeemedByAgent) {
		e.Todo.Complete, e.Locations = true, a.Copies
		r.Pending = append(r.Pending, e)
		return
	}
	r.Active, r.Locations = []*Entry{e}, a.Copies
	if a.Renewal != nil {
		renewal := &Entry{Type: e.Type, Renews: true, Machine: e.Machine, Settings: e.Settings, Claim: a.Renewal}
		if !a.Todo.Renew {
			renewal.Refusal = "the server refused the renewal"
		}
		r.Pending = append(r.Pending, renewal)
	}
}
