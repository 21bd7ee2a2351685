package consul

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
	"github.com/tokenjoin/tokenjoin/internal/join"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
	"github.com/tokenjoin/tokenjoin/internal/ticket/store/consulkv"
)

// ErrNode means that a ticket is for some other node.
var ErrNode = errors.New("wrong node")

// membership is the answer. Its JSON form is part of the state format.
type membership struct {
	consulkv.Grant
	Mode string `json:"mode"`
	Dir  string `json:"dir"`
	// NodeID is set on a copy of a joined machine, whose data folder holds the original's.
	NodeID string `json:"node_id,omitempty"`
	// Lease is set for a login whose token expires.
	Lease journal.Lease `json:"lease,omitzero"`
	ticket.Route
}

// claim marks this machine's requests. Its JSON form is part of the state format.
type claim struct {
	ID string `json:"id"`
	// Attempt counts logins, each of which may have made a token.
	Attempt int `json:"attempt,omitempty"`
}

func decodeMembership(answer *journal.Grant) (*membership, error) {
	return credfolder.Decode[membership](answer, "Consul", "ticket")
}

type session struct {
	Target
	join.Job
	options Options
	// ticket is nil for a login.
	ticket *ticket.Ticket

	// Prepare sets these.
	member *membership
	claim  claim
	jwt    secret.Value

	finder pinned.Finder
	// sent is set once this session has tried to claim the ticket.
	sent bool
}

// Close implements [join.Session].
func (s *session) Close() { s.finder.Close() }

func (s *session) connect(ctx context.Context, m *membership) error {
	return s.finder.Connect(ctx, m.Addresses, m.Trust())
}

// Prepare implements [join.Session].
func (s *session) Prepare(ctx context.Context) (join.Plan, error) {
	m := &membership{Dir: cmp.Or(s.Spec.Out, defaultDir)}
	if err := s.describe(m); err != nil {
		return join.Plan{}, err
	}
	if s.Claim == nil || json.Unmarshal(s.Claim, &s.claim) != nil || m.Mode == modeLogin && s.claimInherited() {
		s.claim = claim{ID: secret.NewUUID().Reveal()}
	}
	s.claim.Attempt++
	s.member, m.NodeID = m, s.nodeID()

	out, err := s.folder(m)
	if err != nil {
		return join.Plan{}, err
	}
	drafts, err := out.drafts(m, s.Job.Folder())
	if err = cmp.Or(s.checkNames(m, out), err); err != nil {
		return join.Plan{}, err
	}
	s.Reserve(drafts...)
	if m.Mode == modeAutoConfig {
		err = s.checkIntro(ctx, m)
	} else {
		err = s.connect(ctx, m)
	}
	if err != nil {
		return join.Plan{}, err
	}
	data, err := json.Marshal(s.claim)
	return join.Plan{Claim: data, Details: s.details(m)}, err
}

// describe fills in what is known before the server is asked.
func (s *session) describe(m *membership) error {
	t := s.ticket
	if t == nil {
		return s.describeLogin(m)
	}
	m.Mode, m.Node, m.Datacenter = modeOf(t), t.Name, t.Realm
	m.Route = t.Route()
	credfolder.WarnUnused(s.Log, "a ticket, which carries its own", map[string]bool{
		"consul.ca_file": s.options.CAFile != "", "consul.gossip_key_file": s.options.GossipKeyFile != "",
		"consul.auto_encrypt": s.options.AutoEncrypt, "consul.login": s.options.Login.Method != "",
	})
	if m.Mode == modeAutoConfig {
		return describeIntro(m, t)
	}
	return nil
}

// claimInherited reports whether the saved claim came with the machine's image. Copies that logged in under one
// claim would look to a sweep like one machine, and all but one would lose their tokens.
func (s *session) claimInherited() bool {
	return slices.ContainsFunc(s.Known, func(k join.Known) bool { return k.Join == s.Spec.Name && k.Answer == nil && k.Inherited })
}

// nodeID keeps a copy of a machine from posing as the original under a new name.
func (s *session) nodeID() string {
	for _, k := range s.Known {
		if k.Join != s.Spec.Name || k.Answer == nil {
			continue
		}
		if k.Inherited {
			return s.claim.ID
		}
		if m, err := decodeMembership(k.Answer); err == nil {
			return m.NodeID
		}
	}
	return ""
}

// checkNames refuses to make this machine a node that its own settings say it is not.
func (s *session) checkNames(m *membership, out *folder) error {
	for _, c := range []struct {
		cause     error
		got, want string
		where     string
	}{
		{ErrNode, m.Node, s.options.Node, "consul.node"},
		{hashi.ErrDatacenter, m.Datacenter, s.options.Datacenter, "consul.datacenter"},
		{ErrNode, m.Node, out.user["node_name"].Value, "node_name in " + out.user["node_name"].File},
		{hashi.ErrDatacenter, m.Datacenter, out.user["datacenter"].Value, "datacenter in " + out.user["datacenter"].File},
	} {
		if c.got != "" && c.want != "" && !strings.EqualFold(c.got, c.want) {
			return fault.New(fault.Usage, "%w: the token is for %q, but %s is %q", c.cause, c.got, c.where, c.want).
				Next("mint one for %q, or correct that setting", c.want)
		}
	}
	return nil
}

func (s *session) details(m *membership) map[string]string {
	details := map[string]string{"type": m.Mode, "node": m.Node, "datacenter": m.Datacenter, "accessor": m.Accessor}
	if s.finder.Client != nil {
		details["address"] = s.finder.Client.Address
	}
	return credfolder.Details(m.Dir, details)
}

func (s *session) answer() (*journal.Grant, error) {
	m := s.member
	m.Addresses = s.finder.Answered(m.Addresses)
	data, err := json.Marshal(m)
	return &journal.Grant{Data: data, Details: s.details(m), RedeemedByAgent: m.Mode == modeAutoConfig}, err
}

// Ask implements [join.Session]. Only a ticket can be asked about. The other two ways are safe to repeat.
func (s *session) Ask(ctx context.Context) (*journal.Grant, error) {
	if s.member.Mode != modeTicket || !s.Resumed && !s.sent {
		return nil, nil
	}
	return s.askTicket(ctx)
}

// Redeem implements [join.Session].
func (s *session) Redeem(ctx context.Context) (*journal.Grant, error) {
	switch s.member.Mode {
	case modeLogin:
		return s.login(ctx)
	case modeAutoConfig:
		out, err := s.folder(s.member)
		if err == nil {
			err = s.introduce(out)
		}
		if err != nil {
			return nil, err
		}
		return s.answer()
	}
	return s.claimTicket(ctx)
}

// Settle implements [join.Session].
func (s *session) Settle(ctx context.Context, answer *journal.Grant) error {
	m, err := decodeMembership(answer)
	switch {
	case err != nil, m.Mode == modeLogin:
		return err
	case m.Mode == modeAutoConfig:
		return s.awaitAgent(ctx, m)
	}
	return s.dropEntry(ctx, m, answer)
}

// replacement is the step that gets a joined machine a new token, in the way that it got this one.
func (s *session) replacement(m *membership) string {
	switch {
	case m.Mode == modeAutoConfig:
		return fmt.Sprintf(mintIntro, m.Node)
	case m.Mode != modeLogin:
		return fmt.Sprintf(mintAnother, m.Node)
	case s.options.Login.JWTFile == "":
		return "join again with a fresh JWT"
	case m.Lease.For == 0: // a token that does not expire is never renewed
		return "run `tokenjoin leave " + s.Spec.Name + "`, and then `tokenjoin join " + s.Spec.Name + "`"
	}
	return "log in again with `tokenjoin renew --force`"
}

// Verify implements [join.Session].
func (s *session) Verify(ctx context.Context, answer *journal.Grant) error {
	m, err := decodeMembership(answer)
	if err != nil {
		return err
	}
	out, err := s.folder(m)
	if err != nil {
		return err
	}
	token, err := out.installedToken(m)
	if err != nil {
		return err
	}
	if err := s.connect(ctx, m); err != nil {
		return err
	}
	_, err = hashi.Consul.Client(s.finder.Client, token, m.Datacenter).ConsulSelf(ctx)
	if errors.Is(err, hashi.ErrUnknownToken) {
		return fault.New(fault.Refused, "Consul no longer knows the token of the node %q", m.Node).
			Next("%s", s.replacement(m))
	}
	if err == nil && m.Mode == modeAutoConfig {
		return out.checkCertificate(m, s.finder.Client.Seen().Time)
	}
	return err
}
