// Package journal keeps what each join has done so far, so that any run can carry on from there.
package journal

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
)

// Record is one join's state. It holds credentials, and digests of tokens, but never a token.
type Record struct {
	// Current is the attempt that the server has accepted.
	Current *Attempt `json:"current,omitempty"`
	// Next is an attempt whose token may have been sent. It replaces Current only once it is known to have won.
	Next *Attempt `json:"next,omitempty"`
	// Spent and Refused are the digests of recent tokens. A copy that cannot be erased is offered on every boot.
	Spent   []string `json:"spent,omitempty"`
	Refused []string `json:"refused,omitempty"`
	// Left is set from when the join is given up until it is made again.
	Left *Departure `json:"left,omitempty"`
}

func (r *Record) attempts() []*Attempt {
	attempts := []*Attempt{r.Current, r.Next}
	if r.Left != nil {
		attempts = append(attempts, r.Left.Attempt)
	}
	return slices.DeleteFunc(attempts, func(a *Attempt) bool { return a == nil })
}

// usable reports whether a record has what its readers take for granted. It does not validate the settings,
// since a stricter release would then call an older record damaged.
func (r *Record) usable() bool {
	return !slices.ContainsFunc(r.attempts(), func(a *Attempt) bool {
		return a != r.Next && a.Answer == nil || slices.Contains(a.Retired, nil) ||
			slices.ContainsFunc(a.Spec.Run, func(argv []string) bool { return len(argv) == 0 })
	})
}

// Departure is what is kept of a join that was given up.
type Departure struct {
	Kind     string           `json:"kind"`
	Instance machine.Identity `json:"instance,omitempty"`
	// Attempt, the only secret here, goes once its files have.
	Attempt *Attempt     `json:"attempt,omitempty"`
	Chores  []ManualStep `json:"chores,omitempty"`
	Copies  []Copy       `json:"copies,omitempty"`
	// Kept are the rendered files that were not removed, since they had changed.
	Kept []string `json:"kept,omitempty"`
}

// ManualStep is something that only an operator can do.
type ManualStep struct {
	What    string `json:"what"`
	Command string `json:"command,omitempty"`
}

func (c ManualStep) String() string {
	if c.Command == "" {
		return c.What
	}
	return c.What + ": " + c.Command
}

// Attempt is the work done for one token.
type Attempt struct {
	Kind string `json:"kind"`
	// Token is a digest. It is empty for a join that needed no token.
	Token    string           `json:"token,omitempty"`
	Instance machine.Identity `json:"instance,omitempty"`
	Spec     config.Join      `json:"spec"`
	// Claim is the target's proof that a spent token was spent by this machine, such as a private key.
	Claim  json.RawMessage `json:"claim,omitempty"`
	Answer *Grant          `json:"answer,omitempty"`
	// Refusal is the server's reason, when its last word was no.
	Refusal string `json:"refusal,omitempty"`
	// Renewal is the claim of a renewal that may have reached the server, such as the next private key.
	Renewal json.RawMessage `json:"renewal,omitempty"`
	// Retired are the answers that renewals have replaced, and that are still to be revoked.
	Retired []*Grant `json:"retired,omitempty"`
	// Kept are the files that the renewal being installed leaves as they are.
	Kept []string `json:"kept,omitempty"`

	Files  []string `json:"files,omitempty"`
	Copies []Copy   `json:"copies,omitempty"`
	// Rendered is what `files:` has written, by path.
	Rendered map[string]Rendered `json:"rendered,omitempty"`
	// Todo is what is left after the answer. Each step is safe to repeat, so it may lag behind the truth.
	Todo Todo `json:"todo,omitzero"`
}

// Todo is the steps that an accepted attempt has yet to finish. Erasing is tracked by each [Copy].
type Todo struct {
	Renew    bool `json:"renew,omitempty"`
	Install  bool `json:"install,omitempty"`
	Render   bool `json:"render,omitempty"`
	Settle   bool `json:"settle,omitempty"`
	Activate bool `json:"activate,omitempty"`
}

// Rendered holds digests of a file's settings, of its text, and of that text as it went on disk.
type Rendered struct {
	Recipe  string `json:"recipe"`
	Text    string `json:"text"`
	Content string `json:"content"`
	// Pending are digests of content that a run set out to write, and that may be on disk in place of Content.
	Pending []string `json:"pending,omitempty"`
	// Original is the path of a copy of the file that was there before.
	Original string `json:"original,omitempty"`
}

// Grant is what a join got for its token.
type Grant struct {
	// Data is the target's own, and is secret.
	Data json.RawMessage `json:"data"`
	// Details, Notes and Expires are shown to anyone who asks.
	Details map[string]string `json:"details,omitempty"`
	Notes   []string          `json:"notes,omitempty"`
	Expires time.Time         `json:"expires,omitzero"`
	// Units are restarted, where the machine has them, for a join that configures no activation of its own.
	Units []string `json:"units,omitempty"`
	// RedeemedByAgent is set when the files only let another program redeem the token. Activation then comes first,
	// and settling waits for that program.
	RedeemedByAgent bool `json:"deferred,omitempty"`
}

// CopyState is what has become of one copy of a token.
type CopyState string

// The states of a copy.
const (
	Erased   CopyState = "erased"
	Pending  CopyState = "pending"   // still there, and tried again on the next run
	ReadOnly CopyState = "read-only" // still there, and beyond this machine's reach
)

// Copy is one place where a token was found.
type Copy struct {
	Place  config.Place `json:"place"`
	State  CopyState    `json:"state"`
	Reason string       `json:"reason,omitempty"`
	// Command removes a read-only copy from outside.
	Command string `json:"command,omitempty"`
}
