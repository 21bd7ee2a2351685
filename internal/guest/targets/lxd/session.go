package lxd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/join"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// ErrNotTrusted means that the server does not know the client's certificate.
var ErrNotTrusted = errors.New("the server does not trust this machine's certificate")

// membership is both the claim and the answer: the key is all that a join needs, and the server only comes
// to trust it. Its JSON form is part of the state format.
type membership struct {
	keyPair
	Dir         string `json:"dir"`
	Fingerprint string `json:"fingerprint"`
	ServerCert  string `json:"server_cert"`
	// Addresses starts with the one that answered.
	Addresses []string `json:"addresses"`
	Incus     bool     `json:"incus,omitempty"`
	Project   string   `json:"project,omitempty"`
	// Sole is set while the key has been offered with one token only.
	Sole bool `json:"sole,omitempty"`
	// Spare is set when the key may have been trusted without this token, which would then still be live.
	Spare bool `json:"spare,omitempty"`
	// Identity is set when the token was for a fine-grained identity.
	Identity bool `json:"identity,omitempty"`
	// Replaces is the fingerprint of the pair from before the last renewal, or of an inherited or revoked one.
	Replaces string `json:"replaces,omitempty"`
}

func decodeMembership(data json.RawMessage) (*membership, error) {
	m := new(membership)
	if json.Unmarshal(data, m) != nil || len(m.Addresses) == 0 {
		return nil, fault.New(fault.Local, "the journal's LXD record %w", journal.ErrDamaged).Next("move it away and join with a fresh token")
	}
	return m, nil
}

type session struct {
	Target
	join.Job
	options Options
	token   *lxdapi.Token

	// Prepare sets these.
	member *membership
	out    *folder
	link   *link
	// stale is set once the token has been sent, after which what the server last said of us may not hold.
	stale bool

	projects   func() ([]string, error)
	stopAsking func()
}

// Close implements [join.Session].
func (s *session) Close() {
	if s.stopAsking != nil {
		s.stopAsking()
	}
	if s.link != nil {
		s.link.race.Close()
		s.link = nil
	}
}

// Ask implements [join.Session].
func (s *session) Ask(ctx context.Context) (*journal.Grant, error) {
	if s.stale {
		if err := s.link.refresh(ctx); err != nil {
			return nil, err
		}
	}
	if !s.link.trusted() {
		return nil, nil
	}
	s.member.Spare = s.token != nil && !s.member.Sole
	return s.answer(ctx)
}

// answer describes a membership that the server trusts.
func (s *session) answer(ctx context.Context) (*journal.Grant, error) {
	m := s.member
	m.Addresses = pinned.Addresses(lxdapi.DefaultPort, []string{s.link.Address}, m.Addresses)
	m.Project = cmp.Or(s.options.Project, "default")
	s.askProjects(ctx)
	var notes []string
	if m.Spare && !s.Resumed {
		notes = append(notes, "this machine was trusted already, so it keeps its rights and the token is cancelled")
	}
	data, err := json.Marshal(m)
	return &journal.Grant{Data: data, Details: s.details(), Notes: notes, Expires: s.link.cert.Leaf.NotAfter}, err
}

func (s *session) details() map[string]string {
	details := map[string]string{
		"remote":      s.out.remote,
		"address":     s.link.Address,
		"project":     cmp.Or(s.member.Project, s.options.Project, "default"),
		"fingerprint": s.member.Fingerprint,
		"certificate": pinned.Fingerprint(s.link.cert.Leaf),
		"out":         s.out.dir,
	}
	if s.token != nil {
		details["name"] = s.token.Fields.ClientName
	}
	return details
}

// Files implements [join.Session].
func (s *session) Files(answer *journal.Grant) ([]disk.File, error) {
	m, out, err := s.installed(answer)
	if err != nil {
		return nil, err
	}
	project := cmp.Or(s.options.Project, m.Project)
	answer.Details["remote"], answer.Details["project"], answer.Details["out"] = out.remote, project, out.dir
	files, err := out.files(m, project)
	if err != nil {
		return nil, err
	}
	displaced, err := s.displaced(out, m)
	return append(displaced, files...), err
}

// replaced reports whether a pair has the certificate from before the last renewal.
func (m *membership) replaced(pair keyPair) bool {
	return m.Replaces != "" && pair.fingerprint() == m.Replaces
}

// displaced keeps a pair that somebody else has put in the folder since the claim was made. Other remotes may
// depend on it, and nothing else holds a copy.
func (s *session) displaced(out *folder, m *membership) ([]disk.File, error) {
	there, err := out.keyPair()
	if err != nil || there.Key == "" || there.Key == m.Key || m.replaced(there) || s.inherited(there) {
		return nil, err
	}
	cert, err := there.parse()
	if err != nil {
		return nil, nil //nolint:nilerr // Not a pair, so of no use to anyone.
	}
	suffix := "." + pinned.Fingerprint(cert.Leaf)[:12]
	s.Log.Warn("keeping the key pair that was in " + out.dir + " as " + lxcconfig.KeyFile + suffix + " and " + lxcconfig.CertFile + suffix)
	return []disk.File{
		{Path: out.path(lxcconfig.KeyFile + suffix), Data: []byte(there.Key), Mode: 0o600, Owner: out.owner},
		{Path: out.path(lxcconfig.CertFile + suffix), Data: []byte(there.Cert), Mode: 0o644, Owner: out.owner},
	}, nil
}

// rejoin connects with an installed membership, unless this session is the one that made it.
func (s *session) rejoin(ctx context.Context, answer *journal.Grant) (*membership, error) {
	m, err := decodeMembership(answer.Data)
	if err == nil && s.link == nil {
		s.link, err = s.connect(ctx, s.addresses(m), m.Fingerprint, m.keyPair)
	}
	return m, err
}

func (s *session) addresses(m *membership) []string {
	return pinned.Addresses(lxdapi.DefaultPort, s.Spec.Addresses, m.Addresses)
}

// Verify implements [join.Session]. It tries the pair that lxc would use, not the journal's copy.
func (s *session) Verify(ctx context.Context, answer *journal.Grant) error {
	m, out, err := s.installed(answer)
	if err != nil {
		return err
	}
	pair, err := out.keyPair()
	if err != nil {
		return err
	}
	if _, err := pair.parse(); err != nil {
		return fault.New(fault.Local, "%s holds no usable key pair", out.dir).
			Next("remove %s and %s there, and run `tokenjoin` to restore them", lxcconfig.CertFile, lxcconfig.KeyFile)
	}
	if s.link, err = s.connect(ctx, s.addresses(m), m.Fingerprint, pair); err != nil {
		return err
	}
	if !s.link.trusted() {
		return s.revoked()
	}
	return nil
}
