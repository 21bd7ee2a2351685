package sim

import "slices"

// identity is a credential that a server has granted.
type identity struct {
	// name is public. proof is text that only a holder's files and journal contain.
	name, proof string
	// token is the one that it came from, through any renewals.
	token, kind string
	// machine is the one that it was granted to.
	machine          int
	renewed, revoked bool
	// struck is set when an operator has revoked it, and noticed once the timer has had its chance to find that out.
	struck, noticed bool
	// useless is set when the server knows it, but lets it do nothing.
	useless bool
	// granted is set once its grant has been durable in the journal, and forgotten once a reset has begun.
	granted, forgotten bool
	// excused is set when its revocation lands after its run, and so perhaps after the next one has asked.
	excused bool
	// inWindow is set while the only copy of an answer that is given once may be lost without blame.
	inWindow bool
	// loggedIn is set once the reply to a login with it should be safe.
	loggedIn bool
}

// server is what every kind of server knows, and the truth against which the machine is checked.
type server struct {
	unspent    map[string]bool
	identities []*identity
	// flaws holds the event that brought a token.
	flaws map[string]event
	// nodes are the identities that an agent has been given tokens for, and turnedAway those that it failed to get.
	nodes      map[string]identity
	turnedAway map[string]bool
	// machine counts the times that the client was copied. Only the newest copy is followed.
	machine int
}

func (id *identity) works() bool { return id != nil && !id.revoked && !id.useless }

// known returns the identity of that name, if there has ever been one.
func (s *server) known(name string) *identity {
	if i := slices.IndexFunc(s.identities, func(id *identity) bool { return id.name == name }); i >= 0 {
		return s.identities[i]
	}
	return nil
}

// live returns the identity of that name, unless it is revoked.
func (s *server) live(name string) *identity {
	if id := s.known(name); id != nil && !id.revoked {
		return id
	}
	return nil
}

// from lists the working identities that came from a token.
func (s *server) from(token string) []*identity {
	other := func(id *identity) bool { return id.token != token || id.revoked }
	return slices.DeleteFunc(slices.Clone(s.identities), other)
}

// redeem looks at the token first and spends it later, as LXD 5.0 does. Two requests that overlap both win,
// so only the client keeps a token from yielding two identities. An id with no name just cancels the token.
func (s *server) redeem(id identity) request[bool] {
	return func() func() bool {
		valid := s.unspent[id.token]
		return func() bool {
			if valid {
				delete(s.unspent, id.token)
				id.useless, id.revoked = s.flaws[id.token] == uselessToken, s.flaws[id.token] == deadToken
				s.add(id)
			}
			return valid
		}
	}
}

func (s *server) add(id identity) {
	if id.name != "" && s.known(id.name) == nil {
		id.machine = s.machine
		s.identities = append(s.identities, &id)
	}
}

// renew lets a client add its next credential, beside the one it has or in its place.
func (s *server) renew(client string, next identity, swap bool) bool {
	old := s.live(client)
	if old == nil {
		return false
	}
	next.token, next.kind, next.renewed, old.revoked = old.token, old.kind, true, swap
	s.add(next)
	s.known(next.name).revoked = false
	return true
}

func (s *server) revoke(client string) bool {
	id := s.live(client)
	if id != nil {
		id.revoked = true
	}
	return id != nil
}
