package consul

import (
	"cmp"
	"context"
	"debug/buildinfo"
	"fmt"
	"go/version"
	"os/exec"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/credfolder"
)

const gossipPort = "8301"

type object = map[string]any

func serverName(datacenter, domain string) string {
	return "server." + datacenter + "." + cmp.Or(domain, kind)
}

// dropIn is the agent's config. It is JSON and not HCL, so that no value can be read as anything but text.
func (f *folder) dropIn(m *membership, tlsBlock bool) object {
	c := object{}
	for key, value := range map[string]string{
		"node_name": m.Node, "node_id": m.NodeID, "datacenter": m.Datacenter, "domain": m.Domain, "encrypt": m.GossipKey,
	} {
		if value != "" {
			c[key] = value
		}
	}
	if f.dataDir != f.user["data_dir"].Value {
		c["data_dir"] = f.dataDir
	}
	if m.Mode == modeAutoConfig {
		// The setting has to stay when the file is gone. An agent that has saved its config does not read it.
		c["auto_config"] = object{"enabled": true, "intro_token_file": f.Path(introFile), "server_addresses": m.Join}
	} else {
		c["acl"] = object{"enabled": true, "default_policy": "deny", "tokens": object{"agent": m.Token}}
		c["retry_join"] = append([]string{}, m.Join...)
	}
	if m.AutoEncrypt {
		c["auto_encrypt"] = object{"tls": true}
	}
	if m.CA == "" {
		return c
	}
	defaults, rpc := c, c
	if tlsBlock {
		defaults, rpc = object{}, object{}
		c["tls"] = object{"defaults": defaults, "internal_rpc": rpc}
	}
	defaults["ca_file"], defaults["verify_outgoing"] = f.Path(credfolder.CAFile), !m.PlainRPC
	rpc["verify_server_hostname"] = !m.PlainRPC && !m.AnyServerName
	return c
}

// hasTLSBlock reports whether the agent is 1.12 or newer. When in doubt the answer is no: newer agents take the
// old keys with a warning, and older ones refuse the new.
func (s *session) hasTLSBlock() bool {
	text := s.options.Version
	if text == "" {
		text = installedVersion()
	}
	v, ok := parseVersion(text)
	return ok && (v[0] > 1 || v[0] == 1 && v[1] >= 12)
}

func installedVersion() string {
	path, err := exec.LookPath(kind)
	if err != nil {
		return ""
	}
	// Starting the agent's binary takes longer than the whole join. One built with a Go this old predates 1.12.
	if info, err := buildinfo.ReadFile(path); err == nil && version.IsValid(info.GoVersion) && version.Compare(info.GoVersion, "go1.17") < 0 {
		return ""
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, "version")
	cmd.Env, cmd.WaitDelay = []string{"CHECKPOINT_DISABLE=1"}, time.Second
	out, _ := cmd.Output()
	return strings.TrimPrefix(string(out), "Consul ")
}

func parseVersion(text string) (v [2]int, ok bool) {
	_, err := fmt.Sscanf(strings.TrimPrefix(text, "v"), "%d.%d", &v[0], &v[1])
	return v, err == nil
}
