//go:build lab

package lxd_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/instancekey"
	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// announce returns the outcomes by name.
func announce(t *testing.T, h e2e.LXDHost, args ...string) map[string]lxd.Outcome {
	t.Helper()
	var report struct{ Joins []lxd.Announcement }
	result := lab.Exec(t, h.Desk.Command(append([]string{"announce", "lxd", "--json"}, args...)...)).Expect(t, 0)
	lab.Must(t, json.Unmarshal([]byte(result.Stdout), &report))
	outcomes := map[string]lxd.Outcome{}
	for _, j := range report.Joins {
		outcomes[j.Name] = j.Outcome
	}
	return outcomes
}

func presentFingerprint(t *testing.T, h e2e.LXDHost) string {
	t.Helper()
	var server struct {
		Environment struct {
			Fingerprint string `json:"certificate_fingerprint"`
		}
	}
	h.Call(t, http.MethodGet, "/1.0", nil, &server)
	return server.Environment.Fingerprint
}

func wantAnnounced(t *testing.T, h e2e.LXDHost, instance *lab.Instance, address string) {
	t.Helper()
	var got instancekey.Server
	lab.Must(t, json.Unmarshal([]byte(instance.Get(t, instancekey.ServerKey(e2e.TokenKey))), &got))
	if got.Fingerprint != presentFingerprint(t, h) || !slices.Equal(got.Addresses, []string{address}) {
		t.Fatalf("%s was told %+v, want the address %s", instance.Name, got, address)
	}
}

func TestLXDAnnounceANewAddress(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h e2e.LXDHost) {
		const nat = "192.0.2.7:8443"
		all, moved := h.Named(t, "joined", "behind", "announced", "swept", "minted"), lab.FreeAddress()
		joined, behind, waiting := all[0], all[1], all[2:]
		joinByHand(t, h, joined)
		joinByHand(t, h, behind, "--address", nat)
		h.Redeem(t, e2e.NewPair(t), h.Printed(t, "--name", "metal"))
		spoilt := map[string]lab.Token{}
		for _, instance := range waiting {
			spoilt[instance.Name] = h.MintInto(t, instance, "--projects=default")
		}
		h.Configure(t, "core.https_address", moved)
		for name, outdated := range map[string]bool{"joined": true, "metal": true, "behind": false} {
			if got := look(t, h, name); (got.Reason != "") != outdated {
				t.Errorf("got %+v", got)
			}
		}

		h.MintInto(t, waiting[2], "--projects=default")
		before := h.Contents(t)
		want := map[string]lxd.Outcome{"joined": lxd.Told, "behind": lxd.Told, "metal": lxd.Unreachable,
			"announced": lxd.Replaced, "swept": lxd.Replaced, "minted": lxd.Unchanged}
		if got := announce(t, h, "--dry-run"); !maps.Equal(got, want) {
			t.Errorf("want %v, got %v", want, got)
		}
		lab.Exec(t, h.Desk.Command("announce", "lxd", "joined", "nobody")).Expect(t, e2e.ExitUsage)
		h.WantContents(t, before)
		announce(t, h, "announced", "joined", "behind", "metal")
		h.Sweep(t)
		for _, instance := range waiting {
			token := lab.ParseToken(t, instance.Get(t, e2e.TokenKey))
			h.WantOnlyToken(t, token)
			if token.Secret == spoilt[instance.Name].Secret || !slices.Equal(token.Addresses, []string{moved}) ||
				!slices.Equal(look(t, h, instance.Name).Projects, []string{"default"}) {
				t.Errorf("%s has %+v", instance.Name, token)
			}
		}
		wantAnnounced(t, h, joined, moved)
		wantAnnounced(t, h, behind, nat)
		before = h.Contents(t)
		announce(t, h)
		if h.WantContents(t, before); look(t, h, "joined").Reason+look(t, h, "metal").Reason != "" {
			t.Error("a machine that was told is still out of date")
		}

		announce(t, h, "behind", "--server-addresses")
		wantAnnounced(t, h, behind, moved)
		h.Revoke(t, "joined")
		h.MintInto(t, joined)
		e2e.WantKeyGone(t, joined, instancekey.ServerKey(e2e.TokenKey))
	})
}

// A cluster takes a new certificate without the restart that would lose its tokens.
func TestLXDAnnounceANewCertificate(t *testing.T) {
	t.Parallel()
	one, two := lab.StartCluster(t, lab.LXD)
	one.AddClusterStorage(t)
	first, second := e2e.HostOf(t, one), e2e.HostOf(t, two)
	all, next := first.Named(t, "joined", "waiting"), e2e.NewPair(t)
	joinByHand(t, second, all[0])
	first.MintInto(t, all[1])
	first.Call(t, http.MethodPut, "/1.0/cluster/certificate",
		map[string]string{"cluster_certificate": next.Certificate, "cluster_certificate_key": next.Key}, nil)
	if look(t, first, "joined").Reason == "" {
		t.Error("nothing says that the certificate has changed")
	}
	announce(t, first)
	wantAnnounced(t, first, all[0], two.Address)
	token := lab.ParseToken(t, all[1].Get(t, e2e.TokenKey))
	if first.WantOnlyToken(t, token); token.Fingerprint != next.Fingerprint(t) {
		t.Errorf("got %+v", token)
	}
}
