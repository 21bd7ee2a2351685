package consul

import (
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// ErrAgentWaiting means that the agent has not got its config from the servers yet.
var ErrAgentWaiting = errors.New("the Consul agent has not saved its configuration yet")

const (
	// persistedFile is where the agent keeps what the servers told it.
	persistedFile = "auto-config.json"
	// previous marks an older one, which is kept until the agent has a new one.
	previous = ".previous"
)

const mintIntro = "mint another with `tokenjoin mint consul --auto-config --signing-key FILE --node %s`"

func describeIntro(m *membership, t *ticket.Ticket) error {
	var extra ticket.ConsulExtra
	if json.Unmarshal(t.Extra, &extra) != nil || m.Bundle == "" {
		return fault.New(fault.Usage, "the consul %w", ticket.ErrDamaged).Next(mintIntro, t.Name)
	}
	m.CA, m.Join, m.Domain = m.Bundle, extra.Join, extra.Domain
	return nil
}

// checkIntro proves the cluster and asks it the time, where the ticket says how to reach its API. The agent
// would only log a wrong CA or an expired JWT, and try again for ever.
func (s *session) checkIntro(ctx context.Context, m *membership) error {
	if s.ticket == nil || len(m.Addresses)+len(s.Spec.Addresses) == 0 {
		return nil
	}
	s.Close()
	if err := s.connect(ctx, m); err != nil {
		return err
	}
	if s.expired() {
		return fault.New(fault.Refused, "%w, at %s", ErrExpired, s.ticket.Expires.Format(time.RFC3339)).Next(mintIntro, m.Node)
	}
	return nil
}

func (f *folder) persistedPath() string { return filepath.Join(f.dataDir, persistedFile) }

// persisted returns what the agent has saved, and the token in it. It is empty while the file is incomplete:
// the agent writes it in place.
func (f *folder) persisted() (data []byte, token secret.Value, err error) {
	if data, err = f.FS.ReadIfPresent(f.persistedPath(), pinned.MaxReply); err != nil {
		return nil, token, err
	}
	var saved struct {
		Config struct {
			ACL struct{ Tokens struct{ Agent secret.Value } }
		}
	}
	if json.Unmarshal(data, &saved) != nil {
		return nil, token, nil //nolint:nilerr // Not there yet.
	}
	return data, saved.Config.ACL.Tokens.Agent, nil
}

// checkCertificate fails if the agent is cut off, though its token is still good.
func (f *folder) checkCertificate(m *membership, now time.Time) error {
	data, _, err := f.persisted()
	if err != nil {
		return err
	}
	var saved struct{ Certificate struct{ CertPEM string } }
	_ = json.Unmarshal(data, &saved) // servers without a Connect CA issue none
	if certs, _ := pinned.Certificates(saved.Certificate.CertPEM); len(certs) > 0 && now.After(certs[0].NotAfter) {
		return fault.New(fault.Refused, "the agent's certificate expired at %s", certs[0].NotAfter.Format(time.RFC3339)).Next(mintIntro, m.Node)
	}
	return nil
}

// introduce hands the JWT to the agent. An agent that has saved a config never asks again, so an older one
// is moved aside, once: the JWT's file being there says that it was.
func (s *session) introduce(out *folder) error {
	intro := out.Secret(introFile, s.ticket.Secret.Reveal())
	if there, err := s.FS.ReadIfPresent(intro.Path, len(intro.Data)); err == nil && string(there) == string(intro.Data) {
		return nil
	}
	old, _, err := out.persisted()
	if err != nil {
		return err
	}
	if old != nil {
		if _, err := s.FS.Write(disk.File{Path: out.persistedPath() + previous, Data: old, Mode: 0o600, Owner: out.Owner}); err != nil {
			return err
		}
		if err := s.FS.Remove(out.persistedPath()); err != nil {
			return err
		}
	}
	_, err = s.FS.Write(intro)
	return err
}

// awaitAgent removes the JWT once the agent can do without it.
func (s *session) awaitAgent(ctx context.Context, m *membership) error {
	out, err := s.folder(m)
	if err != nil {
		return err
	}
	saved, err := credfolder.AwaitAgent(ctx, 50*time.Millisecond, func() (bool, error) {
		data, _, err := out.persisted()
		return data != nil, err
	}, func() error { return s.checkIntro(ctx, m) })
	if err != nil {
		return err
	} else if !saved {
		return fault.New(fault.Unreachable, "%w in %s", ErrAgentWaiting, out.persistedPath()).
			Next("start the agent and read its log; the servers need the stanza from " +
				"`tokenjoin mint consul --auto-config --signing-key FILE --print-server-config`")
	}
	// The agent does not sync the file, and without it a power cut would need the JWT again.
	if err := s.FS.Sync(out.persistedPath()); err != nil {
		return err
	}
	return errors.Join(s.FS.Remove(out.persistedPath()+previous), s.FS.Remove(out.Path(introFile)))
}
