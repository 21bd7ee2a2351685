package nomad

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/credfolder"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/retry"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// ErrAgentWaiting means that the agent has not registered yet.
var ErrAgentWaiting = errors.New("the Nomad client has not saved a node identity yet")

const (
	agentDir = "/etc/nomad.d"
	// agentPatience is how long one attempt watches the agent's state, and maxState bounds what is read of it.
	agentPatience = 5 * time.Second
	maxState      = 256 << 20
)

// claims are those of an introduction token, or of the identity that a registered node is given.
type claims struct {
	Subject string `json:"sub"`
	Expiry  int64  `json:"exp"`
	Node    string `json:"nomad_node_name"`
	NodeID  string `json:"nomad_node_id"`
	Pool    string `json:"nomad_node_pool"`
	Region  string `json:"nomad_region"`
}

// readClaims does not verify them. That is the servers' to do.
func readClaims(jwt string) (c claims) {
	if parts := strings.Split(jwt, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &c)
	}
	return c
}

// agent is the client's config folder and its data.
type agent struct {
	*credfolder.Folder
	user    map[string]credfolder.Setting
	dataDir string
}

func (s *session) agent(m *membership) (*agent, error) {
	folder, err := credfolder.Open(s.FS, s.Spec, m.Dir, "")
	if err != nil {
		return nil, err
	}
	a := &agent{Folder: folder}
	a.user, err = folder.Settings()
	a.dataDir = cmp.Or(s.options.DataDir, a.user["data_dir"].Value, "/opt/nomad/data")
	return a, err
}

func (a *agent) intro(jwt secret.Value) disk.File {
	return disk.File{Path: filepath.Join(a.dataDir, "client", "intro_token.jwt"), Data: []byte(jwt.Reveal()), Mode: 0o600, Owner: a.Owner, DirMode: 0o700}
}

func (a *agent) statePath() string { return filepath.Join(a.dataDir, "client", "state.db") }

func (s *session) describeClient(m *membership) error {
	c := readClaims(s.ticket.Secret.Reveal())
	if !strings.HasPrefix(c.Subject, "node-introduction:") {
		return fault.New(fault.Usage, "the JWT is not a Nomad client introduction token").Next(mintAnother)
	}
	m.Dir, m.Cluster, m.Node, m.Pool = cmp.Or(s.Spec.Out, agentDir), s.cluster, c.Node, c.Pool
	m.Region = cmp.Or(c.Region, m.Region)
	a, err := s.agent(m)
	if err != nil {
		return err
	}
	if m.Cluster.TLS && s.options.CertFile == "" {
		s.Log.Info("the cluster uses TLS, so the agent needs a tls block of yours, or else nomad.cert_file and nomad.key_file")
	}
	return cmp.Or(
		agree("node", m.Node, s.options.Node, "nomad.node"),
		agree("node", m.Node, a.user["name"].Value, "name in "+a.user["name"].File),
		agree("region", m.Region, a.user["region"].Value, "region in "+a.user["region"].File))
}

// checkIntro proves the cluster and asks it the time, where its API is known. The agent would only log a wrong
// CA or an expired token, and try again for ever.
func (s *session) checkIntro(ctx context.Context, m *membership) error {
	if len(m.Addresses)+len(s.Spec.Addresses) == 0 {
		return nil
	}
	s.Close()
	if err := s.connect(ctx, m); err != nil {
		return err
	}
	return s.expired()
}

func (s *session) introduce(m *membership) error {
	a, err := s.agent(m)
	if err == nil {
		_, err = s.FS.Write(a.intro(s.ticket.Secret))
	}
	return err
}

// identity returns the newest node identity in the agent's database, or none. The agent holds that locked, so
// it is searched as bytes, in which a JWT stands as it is.
func (a *agent) identity() (secret.Value, error) {
	state, err := a.FS.ReadIfPresent(a.statePath(), maxState)
	var newest claims
	var found secret.Value
	for _, after := range bytes.Split(state, []byte("SignedIdentity"))[1:] {
		// MessagePack puts a marker and two bytes of length before a string of a JWT's size.
		if len(after) < 3 || after[0] != 0xda {
			continue
		}
		jwt := string(after[3:min(3+int(after[1])<<8+int(after[2]), len(after))])
		c := readClaims(jwt)
		if c.NodeID != "" && c.Expiry > newest.Expiry {
			newest, found = c, secret.New(jwt)
		}
	}
	return found, err
}

// awaitAgent removes the introduction token once the agent can do without it.
func (s *session) awaitAgent(ctx context.Context, m *membership) error {
	a, err := s.agent(m)
	if err != nil {
		return err
	}
	watch, cancel := context.WithTimeout(ctx, agentPatience)
	defer cancel()
	for again := true; again; again = retry.Sleep(watch, 200*time.Millisecond) {
		identity, err := a.identity()
		if err != nil {
			return err
		} else if identity.Empty() {
			continue
		}
		if err := s.FS.Sync(a.statePath()); err != nil {
			return err
		}
		return s.FS.Remove(a.intro(secret.Value{}).Path)
	}
	if s.ticket != nil {
		if err := s.checkIntro(ctx, m); err != nil {
			return err
		}
	}
	return fault.New(fault.Unreachable, "%w in %s", ErrAgentWaiting, a.statePath()).Next("start the agent and read its log")
}

// verifyClient asks, as the node, about the node.
func (s *session) verifyClient(ctx context.Context, m *membership) error {
	a, err := s.agent(m)
	if err != nil {
		return err
	}
	identity, err := a.identity()
	if err != nil {
		return err
	} else if identity.Empty() {
		return fault.New(fault.Local, "there is no node identity in %s", a.statePath()).Next(mintAnother)
	}
	if err := s.connect(ctx, m); err != nil {
		return err
	}
	err = api{s.finder.Client, identity, m.Region}.do(ctx, http.MethodGet, "/v1/node/"+readClaims(identity.Reveal()).NodeID, nil, nil)
	if fault.Is(err, fault.Refused) {
		return fault.New(fault.Refused, "Nomad no longer knows this node: %w", err).Next(mintAnother)
	}
	return err
}
