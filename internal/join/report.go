package join

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// State is where a join stands.
type State string

// The states of a join.
const (
	NoToken     State = "no-token"    // nothing to spend
	Offered     State = "offered"     // a token is there, and has not been sent
	Ready       State = "ready"       // the same, and `check` found nothing in its way
	Interrupted State = "interrupted" // the token may be spent, and the next run carries on
	Refused     State = "refused"     // the server would not take the token
	Joined      State = "joined"      // the credentials are installed
	Left        State = "left"        // the identity was given up
	Damaged     State = "damaged"     // the journal cannot be read
)

// Report describes one join. It holds no secret.
type Report struct {
	Name    string
	Kind    string
	State   State
	Files   []string
	Copies  []journal.Copy
	Details map[string]string
	Notes   []string
	Expires time.Time
	// Changed is set when this run joined or wrote credentials.
	Changed bool
	// Verified is set when the server has just accepted the credentials.
	Verified bool
	// Outcome and Due are set by a renewal.
	Outcome Outcome
	Due     time.Time
	// Removed and Chores are for a join that was left.
	Removed []string
	Chores  []journal.ManualStep
	Err     error
}

// open reports whether a later pass of the same run could get further.
func (r Report) open() bool { return fault.IsTemporary(r.Err) || fault.Is(r.Err, fault.NoToken) }

func (t *task) report(err error) Report {
	r := Report{Name: t.name, Kind: t.spec.Target, State: NoToken, Changed: t.changed, Err: err}
	current, next := t.record.Current, t.record.Next
	switch {
	case current != nil:
		t.describe(&r, current)
	case next != nil && (t.fresh == nil || t.fresh.digest() == next.Token):
		r.Kind, r.State, r.Copies = next.Kind, Interrupted, t.left(next.Token)
		if next.Refusal != "" {
			r.State, r.Notes = Refused, []string{next.Refusal}
		}
	case t.fresh != nil:
		r.Kind, r.State, r.Copies = t.fresh.Kind, Offered, t.left(t.fresh.digest())
		r.Details, r.Expires = t.fresh.Details, t.fresh.Expires
	case t.record.Left != nil:
		t.describeLeft(&r)
	case t.unread:
		r.State = Damaged
	}
	return r
}

// installed reports whether an accepted attempt has its credentials in place.
func installed(a *journal.Attempt) bool {
	return a != nil && !a.Todo.Install && !a.Todo.Render && (!a.Answer.RedeemedByAgent || !a.Todo.Settle)
}

// left lists the copies of a token that this machine has not spent, as far as it knows.
func (t *task) left(digest string) []journal.Copy {
	copies, _ := t.copies(nil, digest)
	for i := range copies {
		copies[i].Reason = "kept until the join succeeds"
	}
	return copies
}

func (t *task) describe(r *Report, current *journal.Attempt) {
	r.Kind, r.State, r.Files = current.Kind, Joined, slices.Concat(current.Files, slices.Sorted(maps.Keys(current.Rendered)))
	r.Details, r.Expires = current.Answer.Details, current.Answer.Expires
	r.Notes = slices.Clone(current.Answer.Notes)
	r.Copies = current.Copies
	if t.writer == nil && !t.surveyed {
		r.Copies, _ = t.copies(current.Copies, t.record.Spent...)
	}
	if !installed(current) {
		r.State = Interrupted
	}
	for _, path := range current.Files {
		if t.FS.Missing(path) {
			r.Notes = append(r.Notes, path+" is missing; `tokenjoin` restores it")
		}
	}
	files, notes := t.toRender()
	r.Notes = append(r.Notes, notes...)
	for _, f := range files {
		if !t.intact(f) {
			r.Notes = append(r.Notes, f.Path+" is not as the config describes it; `tokenjoin` renders it")
		}
	}
	if current.Todo.Activate && activates(current.Spec, current.Answer) {
		r.Notes = append(r.Notes, "activation is pending; `tokenjoin` tries it again")
	}
	if current.Todo.Renew || len(current.Retired) > 0 {
		r.Notes = append(r.Notes, "a renewal is not finished; `tokenjoin renew` carries on")
	}
	if t.inherited() {
		r.Notes = append(r.Notes, "this instance's id has changed since it joined; if it is a copy, a fresh token gives it an identity of its own")
	}
	if t.fresh != nil && t.fresh.digest() != current.Token {
		note := "a newer token is on offer"
		if next := t.record.Next; next != nil && next.Token == t.fresh.digest() {
			note = cmp.Or(next.Refusal, note)
		}
		r.Notes = append(r.Notes, note)
	}
}
