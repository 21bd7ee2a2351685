package main

import (
	"crypto/sha256"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func lxdFleet(t lab.T, size int, stock bool) fleet {
	server := lab.StartServer(t, lab.LXD)
	f := fleet{serverCPU: func() time.Duration { return server.CPU(t) }}
	folders := map[string]string{}
	for range size {
		m, token := lab.NewMachine(t), server.Mint(t)
		if folders[token.Name] = m.Out; stock {
			f.commands = append(f.commands, lab.LXD.Client(t, m.Out, "remote", "add", "host", token.Text()))
			continue
		}
		m.GiveToken(t, token.Text())
		f.commands = append(f.commands, m.JoinCommand())
	}
	f.requests = server.CountRequests(t)
	f.audit = func() (lost, doubled int) {
		var all []struct{ Name, Fingerprint string }
		server.Call(t, http.MethodGet, "/1.0/certificates?recursion=1", nil, &all)
		held, named := map[string]bool{}, map[string]bool{}
		for _, c := range all {
			if named[c.Name] {
				doubled++
			}
			named[c.Name] = true
			text, _ := os.ReadFile(filepath.Join(folders[c.Name], "client.crt"))
			_, unusable := os.Stat(filepath.Join(folders[c.Name], "config.yml"))
			if block, _ := pem.Decode(text); block != nil && unusable == nil &&
				fmt.Sprintf("%x", sha256.Sum256(block.Bytes)) == c.Fingerprint {
				held[c.Name] = true
			}
		}
		return size - len(held), doubled
	}
	return f
}

func startFleetConsul(t lab.T) *lab.Consul {
	return lab.StartConsul(t, lab.ConsulOptions{Servers: 1, Config: map[string]any{"log_level": "debug"}})
}

func consulFleet(t lab.T, size int, stock bool) fleet {
	c := startFleetConsul(t)
	f := fleet{serverCPU: func() time.Duration { return c.Servers[0].CPU(t) }, requests: c.Servers[0].Requests}
	if stock {
		f.commands, f.audit = consulFetchers(t, c, size)
	} else {
		f.commands, f.audit = consulJoiners(t, c, size, c.Servers[0].HTTPS())
	}
	return f
}

func consulJoiners(
	t lab.T, c *lab.Consul, size int, address string,
) (commands []*exec.Cmd, audit func() (lost, doubled int)) {
	folders := map[string]string{}
	for range size {
		m, node := lab.NewMachine(t), lab.UniqueName("node")
		folders["tokenjoin agent "+node] = m.Out
		m.GiveConfig(t, "joins: {default: {consul: {version: 1.8.7}}}")
		m.GiveToken(t, c.Mint(t, node, "--address", address, "--ttl", "1h"))
		commands = append(commands, m.JoinCommand())
	}
	return commands, func() (lost, doubled int) {
		for description, folder := range folders {
			var self struct{ Description string }
			token, _ := os.ReadFile(filepath.Join(folder, "tokenjoin.token"))
			reply := c.CallAs(t, strings.TrimSpace(string(token)), http.MethodGet, "/v1/acl/token/self", nil)
			if json.Unmarshal([]byte(reply.Body), &self) != nil || self.Description != description {
				lost++
			}
		}
		agents := c.Tokens(t, func(token lab.ConsulToken) bool { return folders[token.Description] != "" })
		return lost, max(0, len(agents)-size)
	}
}

// consulFetchers do the least that a script could: read one key, and delete it. They sync nothing.
func consulFetchers(t lab.T, c *lab.Consul, size int) (commands []*exec.Cmd, audit func() (lost, doubled int)) {
	dir, bundle := lab.Dir(t), lab.ReadFile(t, c.CAFile)+c.GossipKey
	for i := range size {
		key := fmt.Sprint("handover/", i)
		c.Call(t, http.MethodPut, "/v1/kv/"+key, key+bundle, nil)
		cmd := exec.Command("sh", "-ec", `"$0" kv get "$1" >"$2"; "$0" kv delete "$1"`, lab.ConsulProgram(t), key,
			filepath.Join(dir, fmt.Sprint(i)))
		cmd.Env = c.AdminCommand(t).Env
		commands = append(commands, cmd)
	}
	return commands, func() (lost, _ int) {
		for i := range size {
			if got, _ := os.ReadFile(filepath.Join(dir, fmt.Sprint(i))); !strings.Contains(string(got), c.GossipKey) {
				lost++
			}
		}
		return lost, 0
	}
}
