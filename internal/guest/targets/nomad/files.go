package nomad

import (
	"encoding/json"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

type object = map[string]any

// Files implements [join.Session].
func (s *session) Files(answer *journal.Grant) ([]disk.File, error) {
	m, err := decodeMembership(answer)
	if err != nil {
		return nil, err
	}
	a, err := s.agent(m)
	if err != nil {
		return nil, err
	}
	files, err := s.files(a, m, answer.Details["out"])
	if err != nil {
		return nil, err
	}
	if answer.Details["out"], answer.Units = a.Dir, nil; m.Mode == modeClient && a.Dir == agentDir {
		answer.Units = []string{"nomad.service"}
	}
	return files, nil
}

func (s *session) drafts(m *membership) ([]disk.File, error) {
	a, err := s.agent(m)
	if err != nil {
		return nil, err
	}
	files, err := s.files(a, m, s.Job.Folder())
	if m.Mode == modeClient {
		files = append(files, a.intro(secret.Value{}))
	}
	return files, err
}

// files puts the drop-in last, as it is what makes the agent use the rest.
func (s *session) files(a *agent, m *membership, known string) (files []disk.File, err error) {
	// The CLI has no variable for a token's file, so the token itself is here.
	env := map[string]string{
		"NOMAD_TOKEN": m.Token, "NOMAD_REGION": m.Region,
		"NOMAD_CLIENT_CERT": s.options.CertFile, "NOMAD_CLIENT_KEY": s.options.KeyFile,
	}
	if len(m.Addresses) > 0 {
		env["NOMAD_ADDR"] = pinned.URL(m.Addresses[0])
	}
	files = make([]disk.File, 1, 3)
	if m.Bundle != "" {
		env["NOMAD_CACERT"] = a.Path(credfolder.CAFile)
		if !m.ByAddress {
			env["NOMAD_TLS_SERVER_NAME"] = m.ServerName
		}
		files = append(files, a.CA(m.Bundle))
	}
	if m.Mode == modeClient {
		dropIn, err := json.MarshalIndent(s.dropIn(a, m), "", "  ")
		if err != nil {
			return nil, err
		}
		files = append(files, a.Secret(credfolder.DropIn, string(dropIn)+"\n"))
	} else {
		files = append(files, a.Secret(credfolder.TokenFile, m.Token+"\n"))
	}
	if files[0], err = a.Env(env); err != nil {
		return nil, err
	}
	return files, a.CheckOurs(known, files)
}

// dropIn is the agent's config. It is JSON and not HCL, so that no value can be read as anything but text.
func (s *session) dropIn(a *agent, m *membership) object {
	client := object{"enabled": true}
	c := object{"client": client, "acl": object{"enabled": true}}
	if m.Pool != "" {
		client["node_pool"] = m.Pool
	}
	servers := m.Cluster.Servers
	if len(s.options.Servers) > 0 {
		servers = s.options.Servers
	}
	if len(servers) > 0 { // without any, the agent asks Consul
		client["servers"] = servers
	}
	for key, value := range map[string]string{"name": m.Node, "region": m.Region, "data_dir": a.dataDir} {
		if value != "" && value != a.user[key].Value {
			c[key] = value
		}
	}
	if s.options.CertFile != "" && m.Bundle != "" {
		c["tls"] = object{
			"http": true, "rpc": true, "verify_server_hostname": true,
			"ca_file": a.Path(credfolder.CAFile), "cert_file": s.options.CertFile, "key_file": s.options.KeyFile,
		}
	}
	return c
}
