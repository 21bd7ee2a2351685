package sim

import "slices"

// identity is a credential that a server has granted.
type identity struct {
	// name is public. proof is text that only a holder's files and journal contain.
	name, proof string
	// token is the one that it came from, through any renewals.
	token            string
	renewed, revoked bool
	// inWindow is set while the only copy of an answer that is given once may be lost without blame.
	inWindow bool
	// loggedIn is set once the reply to a login with it should be safe.
	loggedIn bool
}

// server is what every kind of server knows, and the truth against which the machine is checked.
type server struct {
	unspent    map[string]bool
	identities []*identity
}

// live returns the identity of that name, if it works.
func (s *server) live(name string) *identity {
	if i := slices.IndexFunc(s.identities, func(id *identity) bool { return id.name == name && !id.revoked }); i >= 0 {
		return s.identities[i]
	}
	return nil
}

// from lists the working identities that came from a token.
func (s *server) from(token string) []*identity {
	return slices.DeleteFunc(slices.Clone(s.identities), func(id *identity) bool { return id.token != token || id.revoked })
}

// redeem looks at the token first and spends it later, as LXD 5.0 does. Two requests that overlap both win,
// so only the client keeps a token from yielding two identities. An id with no name just cancels the token.
func (s *server) redeem(id identity) request[bool] {
	return func() func() bool {
		valid := s.unspent[id.token]
		return func() bool {
			if valid {
				delete(s.unspent, id.token)
				s.add(id)
			}
			return valid
		}
	}
}

func (s *server) add(id identity) {
	if id.name != "" && !slices.ContainsFunc(s.identities, func(known *identity) bool { return known.name == id.name }) {
		s.identities = append(s.identities, &id)
	}
}

// renew lets a client add its next credential, beside the one it has or in its place.
func (s *server) renew(client string, next identity, swap bool) bool {
	old := s.live(client)
	if old == nil {
		return false
	}
	next.token, next.renewed, old.revoked = old.token, true, swap
	s.add(next)
	return true
}

func (s *server) revoke(client string) bool {
	id := s.live(client)
	if id != nil {
		id.revoked = true
	}
	return id != nil
}
