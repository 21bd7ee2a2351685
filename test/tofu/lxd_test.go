//go:build lab

package tofu_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

const tokenKey = "user.tokenjoin.token"

// host is an LXD server, and an operator's folder on the same machine.
type host struct {
	*lab.Server
	tofu *lab.Tofu
}

func startHost(t *testing.T, env ...string) host {
	t.Helper()
	s := lab.StartServer(t, lab.LXD)
	return host{s, lab.NewTofu(t, append(s.AdminCommand(t).Env, env...)...)}
}

// declare makes the instance's join the folder's only resource.
func (h host) declare(t *testing.T, instance *lab.Instance, more string) {
	t.Helper()
	h.tofu.Write(t, "resource \"tokenjoin_lxd_join\" \"it\" {\ninstance = %q\nproject = %q\n%s\n}", instance.Name,
		instance.Project, more)
}

// boot runs tokenjoin as the instance does, and returns its disk.
func boot(t *testing.T, instance *lab.Instance) *lab.Machine {
	t.Helper()
	m := lab.NewMachine(t)
	m.Flags = []string{"--lxd-socket", instance.Socket}
	rejoin(t, m)
	return m
}

func rejoin(t *testing.T, m *lab.Machine) {
	t.Helper()
	// A guest that may not edit itself leaves the key, and says so by 6.
	if result := m.Join(t); result.Exit != 0 && result.Exit != 6 {
		t.Fatalf("did not join: %v", result)
	}
}

func awaitKey(t *testing.T, instance *lab.Instance, apply *lab.Process) string {
	t.Helper()
	return awaitToken(t, instance, tokenKey, apply)
}

func awaitToken(t *testing.T, instance *lab.Instance, key string, apply *lab.Process) (token string) {
	t.Helper()
	lab.Eventually(t, func() error {
		if !apply.Running() {
			t.Fatalf("did not wait: %v", apply.Wait(t))
		}
		if token = instance.Get(t, key); token == "" {
			return errors.New("no token in the instance")
		}
		return nil
	})
	return token
}

// applyAndBoot is for a join that waits.
func (h host) applyAndBoot(t *testing.T, instance *lab.Instance) lab.Result {
	t.Helper()
	apply := lab.Start(t, h.tofu.Command(t, "apply", "-auto-approve"))
	awaitKey(t, instance, apply)
	boot(t, instance)
	return apply.Wait(t).Expect(t, 0)
}

func wantNoKey(t *testing.T, instances ...*lab.Instance) {
	t.Helper()
	for _, instance := range instances {
		for key := range instance.Record(t).ExpandedConfig {
			if strings.HasPrefix(key, "user.tokenjoin") {
				t.Errorf("%s is still set on %s", key, instance.Name)
			}
		}
	}
}

// wantNothing checks that the server has no client, live token or record at all, and the instances no key.
func (h host) wantNothing(t *testing.T, instances ...*lab.Instance) {
	t.Helper()
	for _, list := range []string{"list", "list-tokens"} {
		if rows := strings.TrimSpace(h.Admin(t, "config", "trust", list, "--format=csv")); rows != "" {
			t.Errorf("`lxc config trust %s` still shows %.80s", list, rows)
		}
	}
	var projects []string
	if h.Call(t, http.MethodGet, "/1.0/projects", nil, &projects); slices.Contains(projects,
		"/1.0/projects/tokenjoin") {
		t.Error("the record is still there")
	}
	wantNoKey(t, instances...)
}

func (h host) onlyCertificate(t *testing.T, name string) string {
	t.Helper()
	trusted := h.Certificates(t, name)
	if len(trusted) != 1 {
		t.Fatalf("want one certificate for %s, got %v", name, trusted)
	}
	return trusted[0]
}

func TestLXDJoinFromPlanToDestroy(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	f, instance := h.tofu, h.NewInstance(t)
	h.declare(t, instance, "")
	f.Trace()
	f.Plan(t, "-out=create").Expect(t, hasChanges)
	h.wantNothing(t, instance)

	f.Apply(t, "create").Expect(t, 0)
	text := instance.Get(t, tokenKey)
	token := lab.ParseToken(t, text)
	f.Plan(t, "-out=pending").Expect(t, noChanges)

	m := boot(t, instance)
	first := h.onlyCertificate(t, instance.Name)
	lab.Exec(t, h.Client(t, m.Out, "list")).Expect(t, 0)
	f.Plan(t, "-out=joined").Expect(t, noChanges)

	lab.Exec(t, m.Command("renew", "--force", "--state-dir", m.State)).Expect(t, 0)
	if h.onlyCertificate(t, instance.Name) == first {
		t.Fatal("the certificate was not renewed")
	}
	f.Plan(t, "-refresh-only").Expect(t, noChanges)
	h.declare(t, instance, `ttl = "1h"`)
	wantSaid(t, f.Apply(t).Expect(t, 0), "0 added, 1 changed, 0 destroyed")
	wantHidden(t, f, text, token.Secret)

	f.Destroy(t).Expect(t, 0)
	h.wantNothing(t, instance)
	wantFound(t, f, "tokenjoin_lxd_join", "terraform.tfstate.backup", "create/tfplan", "pending/tfstate", "trace.log")
	wantHidden(t, f, text, token.Secret)
}

func TestLXDJoinWaitsOverARemote(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	project := h.NewProject(t)
	instance := h.NewInstanceIn(t, project, "guest")
	operator, conf := h.Mint(t), lab.Dir(t)
	lab.Exec(t, h.Client(t, conf, "remote", "add", "far", operator.Text())).Expect(t, 0)
	h.tofu = lab.NewTofu(t, "LXD_CONF=/nonexistent")
	h.declare(t, instance, fmt.Sprintf(
		"remote = \"far\"\nname = \"maas\"\nprojects = [%q]\naddresses = [%q]\nwait = true", project, h.Address))
	lab.WriteFile(t, filepath.Join(h.tofu.Dir, "provider.tf"),
		fmt.Sprintf(`provider "tokenjoin" { lxd = { config_dir = %q } }`, conf))

	h.applyAndBoot(t, instance)
	wantNoKey(t, instance)
	var granted struct {
		Restricted bool
		Projects   []string
	}
	if h.Call(t, http.MethodGet, "/1.0/certificates/"+h.onlyCertificate(t, "maas"), nil,
		&granted); !granted.Restricted || !slices.Equal(granted.Projects, []string{project}) {
		t.Errorf("the guest got %+v", granted)
	}

	h.Call(t, http.MethodDelete, instance.Path(), nil, nil)
	h.tofu.Destroy(t).Expect(t, 0)
	h.Revoke(t, operator.Name)
	h.wantNothing(t)
}

func TestLXDJoinThatFailsLeavesNothing(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	instance := h.NewInstance(t)
	wantUndone := func(result lab.Result, message string) {
		t.Helper()
		wantSaid(t, result.Expect(t, 1), message)
		h.wantNothing(t, instance)
		if state := h.tofu.Run(t, "state", "list").Stdout; state != "" {
			t.Errorf("the state holds %s", state)
		}
	}
	h.declare(t, instance, "wait = true\ntimeout = \"3s\"")
	wantUndone(h.tofu.Apply(t), "has not joined, so the token was cancelled")

	h.declare(t, instance, "wait = true")
	cmd := h.tofu.Command(t, "apply", "-auto-approve")
	apply := lab.Start(t, cmd)
	awaitKey(t, instance, apply)
	lab.Must(t, cmd.Process.Signal(os.Interrupt))
	wantUndone(apply.Wait(t), "interrupted: ")
}

func TestDeadLXDJoinIsReplaced(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	instance := h.NewInstance(t)
	wantNewToken := func(when string) {
		t.Helper()
		old := instance.Get(t, tokenKey)
		wantSaid(t, h.tofu.Apply(t).Expect(t, 0), "false -> true # forces replacement")
		if text := instance.Get(t, tokenKey); text == old || !h.Pending(t, lab.ParseToken(t, text)) {
			t.Fatalf("no new token after %s", when)
		}
	}
	h.declare(t, instance, `ttl = "1s"`)
	h.tofu.Apply(t).Expect(t, 0)
	time.Sleep(time.Second)
	h.declare(t, instance, "")
	wantNewToken("its expiry")

	h.Stop()
	h.Start(t)
	wantNewToken("a restart")

	boot(t, instance)
	h.Call(t, http.MethodDelete, instance.Path(), nil, nil)
	instance = h.NewInstanceIn(t, instance.Project, instance.Name)
	wantNewToken("the instance was replaced")
	if old := h.Certificates(t, instance.Name); len(old) > 0 {
		t.Errorf("the old instance is still trusted: %v", old)
	}

	h.tofu.Destroy(t).Expect(t, 0)
	h.wantNothing(t, instance)
}

func TestLXDJoinRevokesOnlyItsOwn(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	instance := h.NewInstance(t)
	h.declare(t, instance, "")
	byHand := h.MintFor(t, instance.Name)
	wantSaid(t, h.tofu.Apply(t).Expect(t, 1), "that tokenjoin did not make", "Next: set name")
	h.Redeem(t, lab.NewKeyPair(t, time.Now().Add(-time.Hour)), byHand)
	wantSaid(t, h.tofu.Apply(t).Expect(t, 1), "that tokenjoin did not make")
	h.tofu.Destroy(t).Expect(t, 0)
	h.onlyCertificate(t, instance.Name)
	wantNoKey(t, instance)
	h.Revoke(t, instance.Name)

	// A folder that has lost its state finds the join again, unless it asks for other rights.
	h.tofu.Apply(t).Expect(t, 0)
	boot(t, instance)
	joined, second := h.onlyCertificate(t, instance.Name), host{h.Server, lab.NewTofu(t, h.tofu.Env...)}
	second.declare(t, instance, "restricted = true")
	wantSaid(t, second.tofu.Apply(t).Expect(t, 1), "with other rights")
	second.declare(t, instance, "")
	wantSaid(t, second.tofu.Apply(t).Expect(t, 0), "now owns that join")
	if h.onlyCertificate(t, instance.Name) != joined {
		t.Fatal("the guest's certificate was replaced")
	}

	// The first folder's state is stale once the second has joined a new instance under the same name.
	h.Call(t, http.MethodDelete, instance.Path(), nil, nil)
	instance = h.NewInstanceIn(t, instance.Project, instance.Name)
	second.tofu.Apply(t).Expect(t, 0)
	boot(t, instance)
	h.tofu.Destroy(t).Expect(t, 0)
	h.onlyCertificate(t, instance.Name)
}

func TestManyLXDJoinsInOneApply(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	var instances []*lab.Instance
	for i := range 8 {
		instances = append(instances, h.NewInstanceIn(t, "default", fmt.Sprint("worker", i)))
	}
	h.tofu.Write(t, `
variable "round" { default = 1 }
resource "tokenjoin_lxd_join" "it" {
  count    = %d
  instance = "worker${count.index}"
  triggers = { round = var.round }
}`, len(instances))
	h.tofu.Apply(t).Expect(t, 0)
	var old []string
	for _, instance := range instances {
		old = append(old, instance.Get(t, tokenKey))
	}
	// Some now revoke, and may remove the ledger, while others mint.
	wantSaid(t, h.tofu.Apply(t, "-var=round=2").Expect(t, 0), "0 added, 8 changed, 0 destroyed")
	for i, instance := range instances {
		token := lab.ParseToken(t, instance.Get(t, tokenKey))
		if token.Name != instance.Name || !h.Pending(t, token) || h.Pending(t, lab.ParseToken(t, old[i])) {
			t.Errorf("%s has no live token of its own", instance.Name)
		}
	}
	h.tofu.Destroy(t).Expect(t, 0)
	h.wantNothing(t, instances...)
}
