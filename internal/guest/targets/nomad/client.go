package nomad

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// Errors that callers and tests tell apart.
var (
	ErrAgentWaiting = errors.New("the Nomad client has not saved a node identity yet")
	ErrAnotherNode  = errors.New("the Nomad client is already registered as a node")
)

const agentDir = "/etc/nomad.d"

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
	return disk.File{Path: a.own(introFile), Data: []byte(jwt.Reveal()), Mode: 0o600, Owner: a.Owner, DirMode: 0o700}
}

func (s *session) describeClient(m *membership) error {
	c := ticket.ReadNomadClaims(s.ticket.Secret.Reveal())
	if !c.Introduces() {
		return fault.New(fault.Usage, "the JWT is not a Nomad client introduction token").Next(mintAnother)
	}
	m.Dir, m.Cluster, m.Node, m.Pool = cmp.Or(s.Spec.Out, agentDir), s.extra.NomadCluster, c.Node, c.Pool
	m.Region = cmp.Or(c.Region(), m.Region)
	a, err := s.agent(m)
	if err != nil {
		return err
	}
	if m.Cluster.TLS && s.options.CertFile == "" {
		s.Log.Info("the cluster uses TLS, so the agent needs a tls block of yours, or else nomad.cert_file and nomad.key_file")
	}
	if s.options.CertFile != "" && m.Bundle == "" {
		s.Log.Warn("nomad.cert_file is left out of the agent's config, since no CA is known; set nomad.ca_file")
	}
	return cmp.Or(
		agree("node", m.Node, s.options.Node, "nomad.node"),
		agree("node", m.Node, a.user["name"].Value, "name in "+a.user["name"].File),
		agree("region", m.Region, a.user["region"].Value, "region in "+a.user["region"].File))
}

// checkIntro proves the cluster and asks it the time, where its API is known. The agent would only log a wrong
// CA or an expired token, and try again for ever.
func (s *session) checkIntro(ctx context.Context, m *membership) error {
	if s.ticket == nil || len(m.Addresses)+len(s.Spec.Addresses) == 0 {
		return nil
	}
	s.Close()
	if err := s.connect(ctx, m); err != nil {
		return err
	}
	return s.expired()
}

// admit decides what becomes of a node that the agent already is. Such an agent never looks at an introduction
// token, so a copy of a machine would take over the original's node and seem to have joined.
func (s *session) admit(ctx context.Context, m *membership) error {
	a, err := s.agent(m)
	if err != nil || s.FS.Holds(a.intro(s.ticket.Secret)) {
		return err
	}
	var same bool
	for _, k := range s.Known {
		if k.Join != s.Spec.Name || k.Answer == nil {
			continue
		}
		if old, err := decodeMembership(k.Answer); err == nil && old.Mode == modeClient {
			s.copied, same = k.Inherited, old.Node == m.Node && old.Pool == m.Pool
		}
	}
	state, err := a.state()
	if err != nil || s.copied || !state.registered {
		return err
	}
	if same {
		if err = s.verifyClient(ctx, m); err == nil {
			s.Log.Warn("the agent is already this node, and stays so; if this machine is a copy of that node, " + a.forgetting() + ", and " + mintAnother)
		}
		if err == nil || fault.IsTemporary(err) {
			return err
		}
	}
	// Its database also tracks the tasks that it runs, so throwing that away is for the user to decide.
	return fault.New(fault.Local, "%w, by %s, and would ignore the token", ErrAnotherNode, a.own(stateFile)).
		Next("to make it a new node, %s, and run again", a.forgetting())
}

func (s *session) introduce(m *membership) error {
	a, err := s.agent(m)
	if err == nil && s.copied {
		err = a.setAside()
	}
	if err == nil {
		_, err = s.FS.Write(a.intro(s.ticket.Secret))
	}
	return err
}

// awaitAgent removes the introduction token once the agent can do without it.
func (s *session) awaitAgent(ctx context.Context, m *membership) error {
	a, err := s.agent(m)
	if err != nil {
		return err
	}
	saved, err := credfolder.AwaitAgent(ctx, 200*time.Millisecond, func() (bool, error) {
		state, err := a.state()
		return err == nil && state.registered && !state.identity.Empty(), err
	}, func() error { return s.checkIntro(ctx, m) })
	if err != nil {
		return err
	} else if !saved {
		return fault.New(fault.Unreachable, "%w in %s", ErrAgentWaiting, a.own(stateFile)).
			Next("start the agent, or restart it, as it reads the token only then; if it runs, read its log")
	}
	if err := s.FS.Sync(a.own(stateFile)); err != nil {
		return err
	}
	_, err = s.FS.RemoveAll(a.own(stateFile+previous), a.own(idFile+previous), a.own(secretFile+previous), a.own(introFile))
	return err
}

// verifyClient asks, as the node, about the node.
func (s *session) verifyClient(ctx context.Context, m *membership) error {
	a, err := s.agent(m)
	if err != nil {
		return err
	}
	state, err := a.state()
	identity := state.identity
	if err != nil {
		return err
	} else if identity.Empty() {
		return fault.New(fault.Local, "there is no node identity in %s", a.own(stateFile)).
			Next("check nomad.data_dir; if that is right, %s, and %s", a.forgetting(), mintAnother)
	}
	if err := s.connect(ctx, m); err != nil {
		return err
	}
	err = s.api(m, identity).Do(ctx, http.MethodGet, "/v1/node/"+ticket.ReadNomadClaims(identity.Reveal()).NodeID, nil, nil)
	if fault.Is(err, fault.Refused) {
		return fault.New(fault.Refused, "Nomad no longer knows this node: %w", err).
			Next("start the agent, which may register again; if it cannot, %s, and %s", a.forgetting(), mintAnother)
	}
	return err
}
