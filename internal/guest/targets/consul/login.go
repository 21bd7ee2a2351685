package consul

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strconv"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/tickets"
	"github.com/tokenjoin/tokenjoin/internal/join"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket/store/consulkv"
)

// describeLogin takes from the config what a ticket would have carried.
func (s *session) describeLogin(m *membership) (err error) {
	o := s.options
	switch {
	case o.Login.Method != "":
	case s.Token == nil:
		return fault.New(fault.NoToken, "no token found: the ticket was taken away before the join had finished").Next("supply it again, or mint another")
	default:
		return fault.New(fault.Usage, "the token is a bare JWT, and the join names no auth method").Next("set consul.login.method")
	}
	if s.jwt, err = tickets.ReadJWT(s.FS, s.Token, o.Login.JWTFile); err != nil {
		return err
	}
	m.Mode, m.Node, m.Datacenter, m.AutoEncrypt = modeLogin, o.Node, o.Datacenter, o.AutoEncrypt
	if o.Datacenter != "" {
		m.ServerName = hashi.ConsulServerName(o.Datacenter, "")
	}
	if err := m.TrustFile(s.FS, o.CAFile); err != nil {
		return err
	}
	m.CA = m.Bundle
	if o.GossipKeyFile != "" {
		data, err := s.FS.Read(o.GossipKeyFile, join.MaxToken)
		if err != nil {
			return err
		}
		m.GossipKey, err = consulkv.ParseGossipKey(o.GossipKeyFile, data)
		return err
	}
	return nil
}

// login makes a new token each time. Nobody can ask for the last one again, so each is marked, and `sweep`
// deletes those whose reply was lost.
func (s *session) login(ctx context.Context) (*journal.Grant, error) {
	m := s.member
	anonymous := hashi.Consul.Client(s.finder.Client, secret.Value{}, m.Datacenter)
	// Whatever can fail comes before the login.
	var peers []string
	if err := anonymous.Do(ctx, http.MethodGet, "/v1/status/peers", nil, &peers); err != nil {
		return nil, err
	}
	var token hashi.ConsulToken
	err := anonymous.Do(ctx, http.MethodPost, "/v1/acl/login", map[string]any{
		"AuthMethod": s.options.Login.Method, "BearerToken": s.jwt.Reveal(),
		"Meta": map[string]string{consulkv.LoginClaimKey: s.claim.ID, consulkv.LoginAttemptKey: strconv.Itoa(s.claim.Attempt)},
	}, &token)
	if fault.Is(err, fault.Refused) && !errors.Is(err, hashi.ErrNoACLs) {
		return nil, fault.New(fault.Refused, "the login was refused: %w", err).
			Next("check that the JWT is fresh, that the auth method %q accepts it, and that one of its binding rules matches", s.options.Login.Method)
	} else if err != nil {
		return nil, err
	}
	if err := s.adopt(token); err != nil {
		_ = hashi.Consul.Client(s.finder.Client, secret.New(token.SecretID), m.Datacenter).Do(ctx, http.MethodPost, "/v1/acl/logout", nil, nil)
		return nil, err
	}
	for _, peer := range peers {
		if host, _, err := net.SplitHostPort(peer); err == nil {
			m.Join = append(m.Join, net.JoinHostPort(host, gossipPort))
		}
	}
	if now := s.finder.Client.Seen().Time; !token.ExpirationTime.IsZero() && !now.IsZero() {
		m.Lease = journal.NewLease(token.ExpirationTime.Sub(now))
	}
	answer, err := s.answer()
	answer.Expires = token.ExpirationTime
	if len(token.NodeIdentities) == 0 {
		answer.Notes = []string{"the login gave no node identity; the agent can register only if the token's roles allow it"}
	}
	return answer, err
}

// adopt takes the node's name from the token, where a binding rule has put it there.
func (s *session) adopt(token hashi.ConsulToken) error {
	m := s.member
	m.Token, m.Accessor = token.SecretID, token.AccessorID
	if len(token.NodeIdentities) > 0 {
		m.Node, m.Datacenter = token.NodeIdentities[0].NodeName, token.NodeIdentities[0].Datacenter
	}
	out, err := s.folder(m)
	if err != nil {
		return err
	}
	return s.checkNames(m, out)
}
