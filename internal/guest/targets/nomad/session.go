package nomad

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
	"github.com/tokenjoin/tokenjoin/internal/join"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
	"github.com/tokenjoin/tokenjoin/internal/ticket/store/nomadvar"
)

// ErrExpired means that a token has run out.
var ErrExpired = errors.New("the token has expired")

const mintAnother = "mint another with `tokenjoin mint nomad` and the same flags as before"

// membership is the answer. Its JSON form is part of the state format.
type membership struct {
	ticket.Route
	Mode   string `json:"mode"`
	Dir    string `json:"dir"`
	Region string `json:"region,omitempty"`
	// ByAddress is set when the server's certificate names its address and not ServerName.
	ByAddress bool `json:"by_address,omitempty"`

	Token    string   `json:"token,omitempty"`
	Accessor string   `json:"accessor,omitempty"`
	Policies []string `json:"policies,omitempty"`
	// Receipt is set until the token has been confirmed.
	Receipt *nomadvar.Receipt `json:"receipt,omitempty"`

	Cluster ticket.NomadCluster `json:"cluster,omitzero"`
	Node    string              `json:"node,omitempty"`
	Pool    string              `json:"pool,omitempty"`
}

func decodeMembership(answer *journal.Grant) (*membership, error) {
	return credfolder.Decode[membership](answer, "Nomad", "token")
}

// claim is all that can be known of an earlier attempt, since Nomad does not say who exchanged a token.
type claim struct {
	// Doubt is set once an attempt has ended with no clear answer.
	Doubt bool `json:"doubt"`
}

type session struct {
	Target
	join.Job
	options Options
	finder  pinned.Finder
	ticket  *ticket.Ticket
	extra   extra

	// Prepare sets these.
	member *membership
	claim  claim
	// copied is set when the agent's state is that of the machine that this one was copied from.
	copied bool
}

// Close implements [join.Session].
func (s *session) Close() { s.finder.Close() }

func (s *session) connect(ctx context.Context, m *membership) error {
	trust := m.Trust()
	if s.options.CertFile != "" {
		cert, certErr := s.FS.Read(s.options.CertFile, config.MaxSize)
		key, keyErr := s.FS.Read(s.options.KeyFile, config.MaxSize)
		if err := cmp.Or(certErr, keyErr); err != nil {
			return err
		}
		pair, err := tls.X509KeyPair(cert, key)
		if err != nil {
			return fault.New(fault.Usage, "nomad.cert_file and nomad.key_file are not a usable key pair").Next("supply both, matching and with no passphrase")
		}
		trust.Certificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return s.finder.Connect(ctx, m.Addresses, trust)
}

func (s *session) api(m *membership, token secret.Value) hashi.Client {
	return hashi.Nomad.Client(s.finder.Client, token, m.Region)
}

// Prepare implements [join.Session].
func (s *session) Prepare(ctx context.Context) (join.Plan, error) {
	t := s.ticket
	if t == nil {
		return join.Plan{}, fault.New(fault.NoToken, "no token found: it was taken away before the join had finished").Next("supply it again, or mint another")
	}
	m := &membership{Route: t.Route(), Mode: shownMode(t), Region: cmp.Or(t.Realm, s.options.Region), Dir: cmp.Or(s.Spec.Out, credfolder.Default(s.Spec.Name))}
	s.member = m
	if err := m.TrustFile(s.FS, s.options.CAFile); err != nil {
		return join.Plan{}, err
	}
	if m.Mode == modeClient {
		if err := s.describeClient(m); err != nil {
			return join.Plan{}, err
		}
	} else {
		credfolder.WarnUnused(s.Log, "an ACL token, only on a client", map[string]bool{
			"nomad.node": s.options.Node != "", "nomad.data_dir": s.options.DataDir != "",
			"nomad.servers": len(s.options.Servers) > 0,
		})
	}
	if err := agree("region", m.Region, s.options.Region, "nomad.region"); err != nil {
		return join.Plan{}, err
	}
	m.ServerName = cmp.Or(m.ServerName, hashi.NomadServerName(m.Region))
	drafts, err := s.drafts(m)
	if err != nil {
		return join.Plan{}, err
	}
	s.Reserve(drafts...)
	if m.Mode == modeClient {
		if err = s.checkIntro(ctx, m); err == nil {
			err = s.admit(ctx, m)
		}
	} else {
		err = s.connect(ctx, m)
	}
	if err != nil {
		return join.Plan{}, err
	}
	if s.Resumed {
		_ = json.Unmarshal(s.Claim, &s.claim) // there may be none
		s.claim.Doubt = s.claim.Doubt || !s.Refused
	}
	data, err := json.Marshal(s.claim)
	return join.Plan{Claim: data, Once: m.Mode != modeClient, Details: s.details(m)}, err
}

// agree refuses to make this machine something that its own settings say it is not.
func agree(what, got, want, where string) error {
	if got == "" || want == "" || got == want {
		return nil
	}
	return fault.New(fault.Usage, "wrong %s: the token is for %q, but %s is %q", what, got, where, want).Next("mint one for %q, or correct that setting", want)
}

// expired goes by the clock of the server's last answer.
func (s *session) expired() error {
	if when := s.ticket.Expires; !when.IsZero() && !s.finder.Client.Seen().Time.Before(when) {
		return fault.New(fault.Refused, "%w, at %s", ErrExpired, when.Format(time.RFC3339)).Next(mintAnother)
	}
	return nil
}

// Ask implements [join.Session]. Nomad has no question about a one-time token but the exchange itself, which
// cannot succeed twice.
func (*session) Ask(context.Context) (*journal.Grant, error) { return nil, nil }

// Redeem implements [join.Session].
func (s *session) Redeem(ctx context.Context) (answer *journal.Grant, err error) {
	m := s.member
	answer = &journal.Grant{RedeemedByAgent: m.Mode == modeClient}
	if answer.RedeemedByAgent {
		err = s.introduce(m)
	} else {
		answer.Expires, err = s.exchange(ctx, m)
	}
	if err != nil {
		return nil, err
	}
	m.Addresses = s.finder.Answered(m.Addresses)
	if c := s.finder.Client; c != nil {
		chain := c.Seen().Chain
		m.ByAddress = len(chain) > 0 && chain[0].VerifyHostname(m.ServerName) != nil
	}
	answer.Details = s.details(m)
	answer.Data, err = json.Marshal(m)
	return answer, err
}

func (s *session) details(m *membership) map[string]string {
	details := map[string]string{
		"type": m.Mode, "region": m.Region, "node": m.Node, "node_pool": m.Pool,
		"accessor": m.Accessor, "policies": strings.Join(m.Policies, ","),
	}
	if s.finder.Client != nil {
		details["address"] = s.finder.Client.Address
	}
	return credfolder.Details(m.Dir, details)
}

// Settle implements [join.Session].
func (s *session) Settle(ctx context.Context, answer *journal.Grant) error {
	m, err := decodeMembership(answer)
	if err != nil || m.Mode != modeClient {
		return err
	}
	return s.awaitAgent(ctx, m)
}

// Verify implements [join.Session].
func (s *session) Verify(ctx context.Context, answer *journal.Grant) error {
	m, err := decodeMembership(answer)
	if err != nil {
		return err
	}
	if m.Mode == modeClient {
		return s.verifyClient(ctx, m)
	}
	return s.verifyToken(ctx, m)
}
