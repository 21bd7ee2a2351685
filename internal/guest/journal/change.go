package journal

import (
	"bytes"
	"slices"
)

// remembered is how many digests a list keeps.
const remembered = 32

// Remember adds a digest to a list of recent ones.
func Remember(digests []string, digest string) []string {
	if digest == "" || slices.Contains(digests, digest) {
		return digests
	}
	return append(slices.Clip(digests[max(0, len(digests)-remembered+1):]), digest)
}

// Drop takes an entry out of the record.
func (r *Record) Drop(e *Entry) {
	is := func(other *Entry) bool { return other == e }
	r.Pending, r.Obsolete = slices.DeleteFunc(r.Pending, is), slices.DeleteFunc(r.Obsolete, is)
	r.Active = slices.DeleteFunc(r.Active, is)
}

// Begin records an exchange, in the place of an earlier one that brought no grant. If that was for another token and
// may have won, an operator is told, unless e carries its claim on.
func (r *Record) Begin(e *Entry) {
	if old := r.Earlier(e); old != nil && old.Token != e.Token && old.Refusal == "" &&
		(e.Claim == nil || !bytes.Equal(e.Claim, old.Claim)) {
		r.AddManualSteps(LookForIdentity)
	}
	r.put(e)
}

// LookForIdentity is the step for an exchange that is given up with its outcome unknown.
var LookForIdentity = ManualStep{
	What: "an interrupted join may have spent its token; look for its identity on the server, or cancel the token",
}

func (r *Record) put(e *Entry) {
	r.Drop(r.Earlier(e))
	r.Pending = append(r.Pending, e)
}

// Accept records the grant of an exchange. An earlier grant that never came to work gives way to it.
func (r *Record) Accept(e *Entry, grant *Grant) {
	if stuck := r.Unproven(e.Type); stuck != nil && !e.Renews {
		r.Retire(stuck)
	}
	r.put(e)
	e.Claim, e.Grant = nil, grant
	r.Spent, r.Left = Remember(r.Spent, e.Token), nil
}

// Promote makes a pending entry the active one of its type, and the one before it obsolete.
func (r *Record) Promote(e *Entry) {
	r.Drop(e)
	position := len(r.Active)
	if old := r.ActiveOf(e.Type); old != nil {
		if e.Renews {
			position, e.Token, e.Renews = slices.Index(r.Active, old), old.Token, false
		} else {
			position--
		}
		r.Retire(old)
	}
	r.Active = slices.Insert(r.Active, position, e)
	r.takeLocations(e)
}

// ForgetFailures drops the refused exchanges and the interrupted logins, once the join has succeeded otherwise.
func (r *Record) ForgetFailures() {
	r.Pending = slices.DeleteFunc(r.Pending, func(e *Entry) bool {
		return e.Grant == nil && !e.Renews && (e.Refusal != "" || e.Token == "")
	})
}

// Retire makes an entry that has a grant obsolete, together with any renewal of it.
func (r *Record) Retire(e *Entry) {
	if renewal := r.Renewal(e.Type); renewal != nil && e == r.ActiveOf(e.Type) {
		if renewal.Grant != nil {
			renewal.Token = e.Token
			r.Retire(renewal)
		}
		e.Claim = renewal.Claim
		r.Drop(renewal)
	}
	r.Drop(e)
	r.takeLocations(e)
	e.Renews, e.Unchanged, e.Todo = false, nil, Todo{Revoke: true, Install: e.Todo.Install}
	r.Obsolete = append(r.Obsolete, e)
}

// takeLocations moves the places of an entry's token to the record, and forgets those that were erased before.
func (r *Record) takeLocations(e *Entry) {
	if len(e.Locations) == 0 {
		return
	}
	for _, old := range r.Locations {
		samePlace := func(l TokenLocation) bool { return l.Place == old.Place }
		if old.State != Erased && !slices.ContainsFunc(e.Locations, samePlace) {
			e.Locations = append(e.Locations, old)
		}
	}
	r.Locations, e.Locations = e.Locations, nil
}

// AddManualSteps records steps for an operator, each once.
func (r *Record) AddManualSteps(steps ...ManualStep) {
	for _, step := range steps {
		if !slices.Contains(r.ManualSteps, step) {
			r.ManualSteps = append(r.ManualSteps[max(0, len(r.ManualSteps)-remembered+1):], step)
		}
	}
}
