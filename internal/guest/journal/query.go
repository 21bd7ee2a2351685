package journal

import "slices"

// last returns the newest entry that match accepts, or nil.
func last(entries []*Entry, match func(*Entry) bool) *Entry {
	for _, e := range slices.Backward(entries) {
		if match(e) {
			return e
		}
	}
	return nil
}

// Entries lists all that the record holds.
func (r *Record) Entries() []*Entry { return slices.Concat(r.Obsolete, r.Active, r.Pending) }

// Newest returns the active entry that was joined last, or nil.
func (r *Record) Newest() *Entry { return last(r.Active, func(*Entry) bool { return true }) }

// ActiveOf returns the credential of a type that is in use, or nil.
func (r *Record) ActiveOf(t Type) *Entry {
	return last(r.Active, func(e *Entry) bool { return e.Type == t })
}

// Unproven returns the grant of a type that came from a token or a login and is not yet shown to work, or nil.
func (r *Record) Unproven(t Type) *Entry {
	return last(r.Pending, func(e *Entry) bool { return e.Type == t && !e.Renews && e.Grant != nil })
}

// Renewal returns the renewal of a type that has been begun, or nil.
func (r *Record) Renewal(t Type) *Entry {
	return last(r.Pending, func(e *Entry) bool { return e.Type == t && e.Renews })
}

// TokenAttempt returns the exchange of a token that has brought no grant so far, or nil.
func (r *Record) TokenAttempt() *Entry {
	return last(r.Pending, func(e *Entry) bool { return e.Grant == nil && !e.Renews && e.Token != "" })
}

// Interrupted returns the exchange of a token or a login whose outcome is not known, or nil.
func (r *Record) Interrupted() *Entry {
	return last(r.Pending, func(e *Entry) bool { return e.Grant == nil && !e.Renews && e.Refusal == "" })
}

// Earlier returns the exchange with no grant that e would take the place of, or nil. A record has at most one for
// a token, one for a login, and one for the renewal of each type.
func (r *Record) Earlier(e *Entry) *Entry {
	return last(r.Pending, func(other *Entry) bool {
		if other.Grant != nil || other.Renews != e.Renews {
			return false
		}
		return e.Renews && other.Type == e.Type || !e.Renews && (other.Token == "") == (e.Token == "")
	})
}

// Latest returns the entry that the join worked on last, apart from renewals and refusals, or nil.
func (r *Record) Latest() *Entry { return r.latest(func(*Entry) bool { return true }) }

// LatestOf is [Record.Latest] for one type.
func (r *Record) LatestOf(t Type) *Entry { return r.latest(func(e *Entry) bool { return e.Type == t }) }

func (r *Record) latest(match func(*Entry) bool) *Entry {
	return last(slices.Concat(r.Active, r.Pending), func(e *Entry) bool {
		return !e.Renews && e.Refusal == "" && match(e)
	})
}

// Granted reports whether a server has given the join something that it still has a use for.
func (r *Record) Granted() bool {
	return len(r.Active) > 0 || slices.ContainsFunc(r.Pending, func(e *Entry) bool { return e.Grant != nil })
}

// Holds reports whether the record has credentials, or may have won some.
func (r *Record) Holds() bool { return r.Latest() != nil || len(r.Obsolete) > 0 }

// Leaving reports whether a join that was given up still has files.
func (r *Record) Leaving() bool { return r.Left != nil && len(r.Obsolete) > 0 }

// Working reports whether the join's credentials and rendered files are in place.
func (r *Record) Working() bool {
	e := r.Newest()
	return e != nil && !e.Todo.Install && !e.Todo.Render
}

// Sent lists the tokens that the join has spent, or may have.
func (r *Record) Sent() []string {
	if e := r.TokenAttempt(); e != nil && e.Refusal == "" {
		return append(slices.Clip(r.Spent), e.Token)
	}
	return r.Spent
}

// Done reports whether a token is spent, or was refused and has since given way to a join that succeeded.
func (r *Record) Done(digest string) bool {
	attempt := r.TokenAttempt()
	superseded := (r.Granted() || r.Left != nil) && (attempt == nil || attempt.Token != digest)
	return slices.Contains(r.Spent, digest) || superseded && slices.Contains(r.Refused, digest)
}

// WasRefused reports whether a server has refused a token, and nothing has been sent since that could have won with it.
func (r *Record) WasRefused(digest string) bool {
	return slices.Contains(r.Refused, digest) && !slices.Contains(r.Sent(), digest)
}

// Erasable lists the spent tokens whose credentials have come into use, or have been given up.
func (r *Record) Erasable() []string {
	return slices.DeleteFunc(slices.Clone(r.Spent), func(digest string) bool {
		return slices.ContainsFunc(r.Pending, func(e *Entry) bool { return e.Grant != nil && e.Token == digest })
	})
}
