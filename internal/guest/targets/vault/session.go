package vault

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/tickets"
	"github.com/tokenjoin/tokenjoin/internal/join"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// membership is the answer. Its JSON form is part of the state format.
type membership struct {
	ticket.Route
	Mode      string          `json:"mode"`
	Dir       string          `json:"dir"`
	Namespace string          `json:"namespace,omitempty"`
	Wrapping  ticket.Wrapping `json:"wrapping,omitzero"`
	// Data is what was wrapped, as it came, unless that was a token.
	Data     json.RawMessage `json:"data,omitempty"`
	Token    string          `json:"token,omitempty"`
	Accessor string          `json:"accessor,omitempty"`
	Policies []string        `json:"policies,omitempty"`
	Expires  time.Time       `json:"expires,omitzero"`
	Lease    journal.Lease   `json:"lease,omitzero"`
	// Counted is set for a token that is good for only so many requests.
	Counted bool `json:"counted,omitempty"`
	// Uses is the most that such a token has left, or 0 if that is not known.
	Uses int `json:"uses,omitempty"`
	// Untried is set until Vault has taken a new token. One can die in its wrapper, and a login can give one that
	// is bound to other addresses.
	Untried bool `json:"untried,omitempty"`
	// SecretID is kept after a login only if it is good for another.
	SecretID       string `json:"secret_id,omitempty"`
	SecretAccessor string `json:"secret_accessor,omitempty"`
	// Secrets are the replies for `read`, by path.
	Secrets map[string]json.RawMessage `json:"secrets,omitempty"`
	// Leased are those of its paths that made a credential, and so are never read again.
	Leased []string `json:"leased,omitempty"`
}

// wrapped tells a one-time token from a login, which can be repeated.
func (m *membership) wrapped() bool { return m.Mode != modeAWS && m.Mode != modeJWT }

func decodeMembership(answer *journal.Grant) (*membership, error) {
	return credfolder.Decode[membership](answer, "Vault", "token")
}

// claim is all that can be known of an earlier attempt, since Vault does not say who unwrapped a token.
type claim struct {
	// Sent is set once this machine has seen the token live, and so may have gone on to unwrap it.
	Sent bool `json:"sent"`
}

type session struct {
	Target
	join.Job
	options Options
	finder  pinned.Finder

	// Prepare sets these. spend is the wrapping token or the JWT, and signed the body of an AWS login.
	member  *membership
	spend   secret.Value
	signed  map[string]any
	expires time.Time
	minted  ticket.VaultExtra
	// wrappedAt is when Vault made the wrapping token, and what is in it.
	wrappedAt time.Time
	// loggedIn is set once this session has made a token.
	loggedIn bool
}

// Close implements [join.Session].
func (s *session) Close() { s.finder.Close() }

func (s *session) connect(ctx context.Context, m *membership) error {
	return s.finder.Connect(ctx, m.Addresses, m.Trust())
}

func (s *session) api(m *membership, token secret.Value) hashi.Client {
	return hashi.Vault.Client(s.finder.Client, token, m.Namespace)
}

// Prepare implements [join.Session].
func (s *session) Prepare(ctx context.Context) (join.Plan, error) {
	o := s.options
	m := &membership{Dir: cmp.Or(s.Spec.Out, credfolder.Default(s.Spec.Name)), Namespace: hashi.Trim(o.Namespace)}
	s.member = m
	if err := s.describe(m); err != nil {
		return join.Plan{}, err
	}
	if m.Mode == modeKV && len(o.Read) > 0 {
		return join.Plan{}, fault.New(fault.Usage, "vault.read needs a Vault token, and this token wraps only data").Next("mint with --policy or --approle, or remove vault.read")
	}
	if err := checkUses(s.minted.Uses, len(s.paths()), mintAnother); err != nil {
		return join.Plan{}, err
	}
	credfolder.WarnUnused(s.Log, "a join of the type "+m.Mode, map[string]bool{
		"vault.role_id":       o.RoleID != "" && m.Mode != modeAppRole,
		"vault.creation_path": o.CreationPath != "" && !m.wrapped(),
		"vault.aws":           o.AWS.Role != "" && m.Mode != modeAWS,
		"vault.jwt":           o.JWT.Role != "" && m.Mode != modeJWT,
	})
	// The config's CA is the machine's own word, so it outranks the ticket's.
	if err := m.TrustFile(s.FS, o.CAFile); err != nil {
		return join.Plan{}, err
	}
	m.ServerName = cmp.Or(o.ServerName, m.ServerName)
	drafts, err := s.files(m, s.Job.Folder())
	if err != nil {
		return join.Plan{}, err
	}
	s.Reserve(drafts...)
	if err := s.connect(ctx, m); err != nil {
		return join.Plan{}, err
	}
	if err := s.api(m, secret.Value{}).CheckNamespace(ctx); err != nil {
		return join.Plan{}, err
	}
	// A login takes no token, so it works behind such a proxy. A read would be made with the proxy's rights.
	if m.wrapped() || len(o.Read) > 0 {
		if err := s.checkProxy(ctx, m); err != nil {
			return join.Plan{}, err
		}
	}
	switch m.Mode {
	case modeAWS:
		s.signed, err = s.signIdentity(ctx)
	case modeJWT:
	default:
		err = s.lookUp(ctx)
	}
	if err != nil {
		return join.Plan{}, err
	}
	data, err := json.Marshal(claim{Sent: true})
	return join.Plan{Claim: data, Once: m.wrapped(), Details: s.details(m)}, err
}

// describe settles what the join starts from.
func (s *session) describe(m *membership) (err error) {
	o := s.options
	switch {
	case s.Token != nil && isBare(s.Token.Text):
		s.spend, m.Wrapping = s.Token.Text, ticket.Wrapping{CreationPath: hashi.Trim(o.CreationPath), RoleID: o.RoleID}
	case s.Token != nil && strings.HasPrefix(s.Token.Text.Reveal(), ticket.Prefix):
		if err := s.readTicket(m); err != nil {
			return err
		}
	case o.JWT.Role != "":
		m.Mode = modeJWT
		s.spend, err = tickets.ReadJWT(s.FS, s.Token, o.JWT.File)
		return err
	case s.Token != nil:
		return fault.New(fault.Usage, "the token is not one of Vault's, and the join has no JWT login").Next("set vault.jwt.role, or check the token")
	case o.AWS.Role != "":
		m.Mode = modeAWS
		return nil
	default:
		return fault.New(fault.NoToken, "no token found: it was taken away before the join had finished").Next("supply it again, or mint another")
	}
	switch m.Mode = m.Wrapping.Holds(); {
	case m.Wrapping.CreationPath == "":
		return fault.New(fault.Usage, "a bare wrapping token needs vault.creation_path, without which a swapped one would pass").
			Next("set it to the request that was wrapped, such as auth/token/create, or use `tokenjoin mint vault`")
	case m.Mode == modeAppRole && m.Wrapping.RoleID == "":
		return fault.New(fault.Usage, "a wrapped secret id needs vault.role_id").Next("set it, or use `tokenjoin mint vault --approle ROLE`")
	}
	return nil
}

func (s *session) readTicket(m *membership) error {
	t, w, err := parseTicket(s.Token.Text)
	if err != nil {
		return err
	}
	if m.Namespace != "" && m.Namespace != t.Realm {
		return fault.New(fault.Usage, "%w: the ticket is for %q, but vault.namespace is %q", hashi.ErrNamespace, cmp.Or(t.Realm, "root"), m.Namespace).
			Next("mint it with VAULT_NAMESPACE set, or correct that setting")
	}
	s.spend, m.Route, m.Namespace = t.Secret, t.Route(), t.Realm
	s.expires, s.minted = t.Expires, w
	m.Wrapping = ticket.Wrapping{
		CreationPath: cmp.Or(hashi.Trim(s.options.CreationPath), w.CreationPath), RoleID: cmp.Or(s.options.RoleID, w.RoleID),
	}
	return nil
}

// Ask implements [join.Session]. Prepare has asked already, and a "yes" could not bring the answer back.
func (*session) Ask(context.Context) (*journal.Grant, error) { return nil, nil }

// Redeem implements [join.Session].
func (s *session) Redeem(ctx context.Context) (*journal.Grant, error) {
	m := s.member
	var err error
	if m.wrapped() {
		err = s.unwrap(ctx)
	} else {
		err = s.loginAsMachine(ctx, m)
	}
	if err != nil {
		return nil, err
	}
	m.Addresses = s.finder.Answered(m.Addresses)
	answer := new(journal.Grant)
	return answer, s.store(m, answer)
}

func (s *session) store(m *membership, answer *journal.Grant) (err error) {
	known := answer.Details["out"]
	answer.Details, answer.Expires = s.details(m), m.Expires
	answer.Details["out"] = cmp.Or(known, m.Dir)
	answer.Data, err = json.Marshal(m)
	return err
}

func (s *session) details(m *membership) map[string]string {
	details := map[string]string{
		"type": m.Mode, "address": s.finder.Answered(m.Addresses)[0], "namespace": m.Namespace,
		"creation_path": m.Wrapping.CreationPath, "accessor": m.Accessor, "policies": strings.Join(m.Policies, ","),
	}
	return credfolder.Details(m.Dir, details)
}

// Settle implements [join.Session]. Unwrapping has already killed the token.
func (*session) Settle(context.Context, *journal.Grant) error { return nil }

// Verify implements [join.Session]. Wrapped data leaves no token to try, so then it only proves the server.
func (s *session) Verify(ctx context.Context, answer *journal.Grant) error {
	m, err := decodeMembership(answer)
	if err != nil {
		return err
	}
	if err := s.connect(ctx, m); err != nil || m.Mode == modeKV {
		return err
	}
	out, err := credfolder.Open(s.FS, s.Spec, m.Dir, "")
	if err != nil {
		return err
	}
	token, err := out.Token()
	if err != nil {
		return err
	}
	if err := s.checkProxy(ctx, m); err != nil {
		return err
	}
	if !m.Counted { // a lookup would take one of its uses
		_, err = s.api(m, token).Call(ctx, http.MethodGet, "auth/token/lookup-self", nil)
		if !fault.Is(err, fault.Refused) || errors.Is(err, hashi.ErrNamespace) {
			return err
		} else if errors.Is(err, hashi.ErrUnknownToken) {
			return s.rejected(m, err)
		}
	}
	return s.try(ctx, m, token) // without the default policy, a good token may not look itself up
}
