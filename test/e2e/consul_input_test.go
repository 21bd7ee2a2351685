package e2e_test

import (
	"crypto/x509"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func consulConfig(section string) string { return "joins: {default: {consul: {" + section + "}}}" }

func TestConsulWrongCA(t *testing.T) {
	t.Parallel()
	k := sharedConsul(t).newTicket(t)
	pin, err := x509.MarshalPKIXPublicKey(newPair(t).TLS(t).Leaf.PublicKey)
	lab.Must(t, err)
	k.parsed.Pins = [][]byte{pin}
	k.line = k.parsed.Encode().Reveal()
	a := k.given(t)
	result := a.Join(t, "--timeout=3s")
	wantFailure(t, result, exitUnproven, "CA")
	a.wantUnspent(t, result)
}

func TestConsulWrongNodeOrDatacenter(t *testing.T) {
	t.Parallel()
	k := sharedConsul(t).newTicket(t)
	a := k.given(t)
	for section, words := range map[string][]string{
		"node: elsewhere":  {"elsewhere", k.node},
		"datacenter: west": {"west", lab.ConsulDatacenter},
	} {
		a.GiveConfig(t, consulConfig(section))
		for _, result := range []lab.Result{a.Check(t), a.Join(t)} {
			wantFailure(t, result, exitUsage, words...)
			a.wantUnspent(t, result)
		}
	}
	a.GiveConfig(t, consulConfig("node: "+k.node+", datacenter: "+lab.ConsulDatacenter))
	a.wantJoined(t, a.Join(t))
}

func TestConsulServerOfAnotherDatacenter(t *testing.T) {
	t.Parallel()
	k := sharedConsul(t).newTicket(t)
	k.parsed.Realm = "west"
	k.line = k.parsed.Encode().Reveal()
	a := k.given(t)
	result := a.Join(t, "--timeout=10s")
	wantFailure(t, result, exitUsage, "west")
	a.wantUnspent(t, result)
}

func TestConsulWithoutACLs(t *testing.T) {
	t.Parallel()
	open := lab.StartConsul(t, lab.ConsulOptions{Servers: 1, NoACLs: true})
	wantFailure(t, lab.Exec(t, open.Tokenjoin("mint", "consul", "--node=web", "--gossip-key-file", open.GossipKeyFile)), exitRefused, "ACL", "enable")

	k := sharedConsul(t).newTicket(t)
	pin, err := x509.MarshalPKIXPublicKey(open.CA(t).PublicKey)
	lab.Must(t, err)
	k.parsed.Pins, k.parsed.Addresses = [][]byte{pin}, []string{open.Servers[0].HTTPS()}
	k.line = k.parsed.Encode().Reveal()
	wantFailure(t, k.given(t).Join(t), exitRefused, "ACL", "enable")
}

func TestConsulBusyServerIsWaitedOut(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	for _, status := range []int{429, 500, 502, 503, 504} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			// Each kind of request is turned away the first time that it comes.
			var seen, refused atomic.Int32
			address := c.Front(t, func(w http.ResponseWriter, r *http.Request) bool {
				if r.Method == http.MethodGet && seen.Add(1) > 1 || r.Method != http.MethodGet && refused.Add(1) > 1 {
					return false
				}
				http.Error(w, "not now", status)
				return true
			})
			a := c.newTicket(t, "--address", address).given(t)
			a.wantJoined(t, a.Join(t))
			if refused.Load() < 2 {
				t.Error("no write was turned away and sent again")
			}
		})
	}
}

// A server that has just restarted says this of a good token, for too short a time to be caught at it.
func TestConsulLaggingServerDoesNotRefuseAGoodTicket(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	var transactions atomic.Int32
	address := c.Front(t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/v1/txn" {
			return false
		}
		// The first is the claim and the fourth the deletion, with a question and the claim again in between.
		if n := transactions.Add(1); n != 1 && n != 4 {
			return false
		}
		http.Error(w, "ACL not found", http.StatusForbidden)
		return true
	})
	a := c.newTicket(t, "--address", address).given(t)
	a.wantJoined(t, a.Join(t))
	if n := transactions.Load(); n != 5 {
		t.Errorf("want five transactions, got %d", n)
	}
}

func TestConsulVariablesDoNotSteerTheGuest(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	decoy := lab.NewProxy(t, lab.FreeAddress(), c.Servers[0].HTTPS())
	a := c.newTicket(t).given(t)
	a.Env = []string{
		"CONSUL_HTTP_ADDR=https://" + decoy.Address, "CONSUL_HTTP_TOKEN=wrong", "CONSUL_HTTP_TOKEN_FILE=/nowhere",
		"CONSUL_HTTP_SSL=false", "CONSUL_CACERT=/nowhere", "CONSUL_TLS_SERVER_NAME=wrong", "CONSUL_NAMESPACE=wrong",
		"CONSUL_HTTP_SSL_VERIFY=false",
	}
	a.wantJoined(t, a.Join(t))
	a.Status(t, "--verify").Expect(t, 0)
	if n := decoy.Connections(); n != 0 {
		t.Errorf("the address in the environment got %d connections", n)
	}

	stranger := lab.ServeTLS(t, lab.NewKeyPair(t, time.Now().Add(-time.Hour)), http.NotFoundHandler())
	b := c.newTicket(t, "--address", stranger).given(t)
	b.Env = a.Env
	wantFailure(t, b.Join(t, briefly), exitUnproven)
}

func TestConsulDamagedTicket(t *testing.T) {
	t.Parallel()
	k := sharedConsul(t).newTicket(t)
	whole := k.line
	for _, k.line = range []string{whole[:len(whole)-9], whole[:40] + whole[44:]} {
		a := k.given(t)
		result := a.Join(t)
		wantFailure(t, result, exitUsage, "damaged")
		a.wantUnspent(t, result)
	}
}

func TestConsulMintRefusesBadInput(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	shortKey := lab.WriteFile(t, lab.Dir(t)+"/key", "c2hvcnQ=")
	otherCA := lab.WriteFile(t, lab.Dir(t)+"/ca.pem", newPair(t).Certificate)
	for _, bad := range []struct {
		args, env string
		exit      int
		word      string
	}{
		{"--node=", "", exitUsage, "--node"},
		{"--node=a/b", "", exitUsage, "node"},
		{`--node=a"b`, "", exitUsage, "node"},
		{"--ttl=5s", "", exitUsage, "minute"},
		{"--ttl=100h", "", exitUsage, "--ttl"},
		{"--gossip-key-file=" + shortKey, "", exitUsage, "gossip"},
		{"--datacenter=west", "", exitUsage, "west"},
		{"--ca-file=" + otherCA, "", exitUnproven, "CA"},
		{"--auto-config", "", exitUsage, "--signing-key"},
		{"--ttl=1m", "CONSUL_HTTP_TOKEN=", exitRefused, "CONSUL_HTTP_TOKEN"},
	} {
		t.Run(strings.Split(bad.args, "/")[0]+bad.env, func(t *testing.T) {
			node := lab.UniqueName("node")
			cmd := c.Tokenjoin("mint", "consul", bad.args)
			for flag, value := range map[string]string{"--node=": node, "--gossip-key-file=": c.GossipKeyFile} {
				if !strings.HasPrefix(bad.args, flag) {
					cmd.Args = append(cmd.Args, flag+value)
				}
			}
			cmd.Env = append(cmd.Env, strings.Fields(bad.env)...)
			result := lab.Exec(t, cmd)
			wantFailure(t, result, bad.exit, bad.word)
			if result.Stdout != "" || len(c.AgentTokens(t, node))+len(c.Keys(t, "tokenjoin/records/"+node+"/")) > 0 {
				t.Errorf("something was printed or left behind by %v", result)
			}
		})
	}
}
