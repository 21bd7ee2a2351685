//go:build lab

package tofu_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/instancekey"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

const updatedInPlace = "0 added, 1 changed, 0 destroyed"

// keepCalling runs the stock client on the guest's credentials again and again, until stop is called.
func (h host) keepCalling(t *testing.T, m *lab.Machine) (stop func()) {
	model, done := h.Client(t, m.Out, "list"), make(chan struct{})
	var caller sync.WaitGroup
	caller.Go(func() {
		for last := false; !last; {
			select {
			case <-done:
				last = true
			default:
			}
			call := exec.Command(model.Path, model.Args[1:]...)
			call.Env = model.Env
			if said, err := call.CombinedOutput(); err != nil {
				t.Errorf("a call of the guest failed: %v: %s", err, said)
				return
			}
		}
	})
	stop = sync.OnceFunc(func() { close(done); caller.Wait() })
	t.Cleanup(stop)
	return stop
}

type certificate struct {
	Name       string   `json:"name"`
	Type       string   `json:"type"`
	Restricted bool     `json:"restricted"`
	Projects   []string `json:"projects"`
}

// wantClient takes no projects for an unrestricted client.
func (h host) wantClient(t *testing.T, fingerprint, name string, projects ...string) {
	t.Helper()
	var c certificate
	h.Call(t, http.MethodGet, "/1.0/certificates/"+fingerprint, nil, &c)
	if slices.Sort(c.Projects); c.Name != name || c.Restricted != (projects != nil) ||
		c.Restricted && !slices.Equal(c.Projects, projects) {
		t.Fatalf("want %s with %v, got %+v", name, projects, c)
	}
}

func (h host) editClient(t *testing.T, fingerprint, name string, projects ...string) {
	t.Helper()
	h.Call(t, http.MethodPut, "/1.0/certificates/"+fingerprint,
		certificate{name, "client", projects != nil, append([]string{}, projects...)}, nil)
}

// update applies the instance's join, which must be one update that leaves nothing to do.
func (h host) update(t *testing.T, instance *lab.Instance, more string) {
	t.Helper()
	h.declare(t, instance, more)
	wantSaid(t, h.tofu.Apply(t).Expect(t, 0), updatedInPlace)
	h.tofu.Plan(t).Expect(t, noChanges)
}

// replaceCertificate restarts the server without its key pair, so that it makes another.
func (h host) replaceCertificate(t *testing.T) {
	t.Helper()
	h.Stop()
	for _, variable := range h.tofu.Env {
		if dir, ok := strings.CutPrefix(variable, "LXD_DIR="); ok {
			lab.Must(t, errors.Join(os.Remove(dir+"/server.crt"), os.Remove(dir+"/server.key")))
		}
	}
	h.Start(t)
}

func announced(t *testing.T, instance *lab.Instance) (server instancekey.Server) {
	t.Helper()
	lab.Must(t, json.Unmarshal([]byte(instance.Get(t, instancekey.ServerKey(tokenKey))), &server))
	return server
}

func TestLXDRightsChangeInPlaceAndDriftIsMended(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	instance, other := h.NewInstance(t), h.NewProject(t)
	name, both := instance.Name, fmt.Sprintf(`projects = [%q, "default", "default"]`, other)
	h.declare(t, instance, "")
	h.tofu.Apply(t).Expect(t, 0)
	h.update(t, instance, `projects = ["default"]`) // while the token is pending
	m := boot(t, instance)
	fingerprint := h.onlyCertificate(t, name)
	h.wantClient(t, fingerprint, name, "default")

	stop := h.keepCalling(t, m)
	h.update(t, instance, both+"\nname = \"renamed\"")
	h.wantClient(t, fingerprint, "renamed", "default", other)
	h.update(t, instance, both)
	stop()
	h.declare(t, instance, fmt.Sprintf(`projects = ["default", %q]`, other))
	h.tofu.Plan(t).Expect(t, noChanges)

	for _, edited := range [][]string{nil, {"default"}} {
		h.editClient(t, fingerprint, name, edited...)
		h.update(t, instance, both)
		h.wantClient(t, fingerprint, name, "default", other)
	}
	// Drift that the state has taken in, and that an administrator then undoes, is none.
	h.editClient(t, fingerprint, name)
	h.tofu.Apply(t, "-refresh-only").Expect(t, 0)
	h.declare(t, instance, "")
	wantSaid(t, h.tofu.Apply(t).Expect(t, 1), "restricted = false")
	h.editClient(t, fingerprint, name, "default", other)
	h.declare(t, instance, both)
	h.tofu.Plan(t).Expect(t, noChanges)

	h.update(t, instance, "restricted = false")
	h.wantClient(t, fingerprint, name)
	h.declare(t, instance, "")
	h.tofu.Apply(t).Expect(t, 0)
	h.editClient(t, fingerprint, name, "default")
	h.update(t, instance, "")
	h.wantClient(t, fingerprint, name)
}

func TestLXDJoinFollowsItsInstanceAndItsHost(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	instance := h.NewInstance(t)
	h.declare(t, instance, "wait = true")
	h.applyAndBoot(t, instance)
	fingerprint := h.onlyCertificate(t, instance.Name)

	h.declare(t, &lab.Instance{Name: "mistyped", Project: instance.Project}, "")
	h.tofu.Apply(t).Expect(t, 1)
	h.wantClient(t, fingerprint, instance.Name)
	h.Admin(t, "rename", instance.Name, "renamed")
	instance.Name = "renamed"
	h.update(t, instance, "")
	h.wantClient(t, fingerprint, "renamed")
	wantNoKey(t, instance)

	h.Address = lab.FreeAddress()
	h.Configure(t, "core.https_address", h.Address)
	h.update(t, instance, "")
	first := announced(t, instance)
	if !slices.Equal(first.Addresses, []string{h.Address}) {
		t.Errorf("the host is at %s, and announced %v", h.Address, first)
	}
	// lxd_instance removes the key, and the two providers must not take turns for ever.
	instance.Set(t, instancekey.ServerKey(tokenKey), "")
	h.tofu.Plan(t).Expect(t, noChanges)

	const fixed = `addresses = ["lxd.invalid:8443"]`
	h.update(t, instance, fixed)
	h.replaceCertificate(t)
	h.update(t, instance, fixed)
	if now := announced(t, instance); now.Fingerprint == first.Fingerprint ||
		!slices.Equal(now.Addresses, []string{"lxd.invalid:8443"}) {
		t.Errorf("announced %v, and then %v", first, now)
	}
	h.wantClient(t, fingerprint, "renamed")
	h.tofu.Destroy(t).Expect(t, 0)
	h.wantNothing(t, instance)
}

func TestLXDTriggersKeepTheOldCertificateUntilTheNewOneWorks(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	instance := h.NewInstance(t)
	round := func(n int, more string) {
		h.declare(t, instance, fmt.Sprintf("projects = [\"default\"]\ntriggers = { round = %d }\n%s", n, more))
	}
	round(1, "")
	h.tofu.Apply(t).Expect(t, 0)
	m := boot(t, instance)
	instance.Set(t, tokenKey, "")
	old := h.onlyCertificate(t, instance.Name)
	wantWorking := func() { lab.Exec(t, h.Client(t, m.Out, "list")).Expect(t, 0) }
	wantOld := func(kept bool) {
		t.Helper()
		now := h.onlyCertificate(t, instance.Name)
		if (now == old) != kept {
			t.Fatalf("the certificate was %s, and is %s", old, now)
		}
		old = now
		h.wantClient(t, now, instance.Name, "default")
		wantWorking()
	}

	round(2, "wait = true\ntimeout = \"3s\"")
	h.tofu.Apply(t).Expect(t, 1)
	wantOld(true)
	wantNoKey(t, instance)

	round(2, "wait = true")
	apply := lab.Start(t, h.tofu.Command(t, "apply", "-auto-approve"))
	awaitKey(t, instance, apply)
	wantWorking()
	rejoin(t, m)
	wantSaid(t, apply.Wait(t).Expect(t, 0), updatedInPlace)
	wantOld(false)

	// With no wait, a token that is lost is minted again, and a later apply revokes what the guest could not.
	round(3, "")
	h.tofu.Apply(t).Expect(t, 0)
	h.tofu.Plan(t).Expect(t, noChanges)
	h.Stop()
	h.Start(t)
	wantSaid(t, h.tofu.Apply(t).Expect(t, 0), updatedInPlace)
	wantWorking()
	rejoin(t, m)
	h.tofu.Apply(t).Expect(t, 0)
	wantOld(false)
	h.tofu.Plan(t).Expect(t, noChanges)

	h.tofu.Apply(t, "-replace=tokenjoin_lxd_join.it").Expect(t, 0)
	if left := h.Certificates(t, instance.Name); len(left) > 0 {
		t.Errorf("-replace did not revoke first: %v", left)
	}
}
