package mint_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
	"github.com/tokenjoin/tokenjoin/internal/operator/mint"
)

func TestListChoosesServersAndOutlastsAFailure(t *testing.T) {
	for i, c := range []struct {
		kinds, configured, remote string
		step                      string
		fault, want               error
		listed                    string
	}{
		{configured: "nomad vault", listed: "lxd/a lxd/b vault/a vault/b nomad/a nomad/b"},
		{kinds: "nomad", configured: "consul", listed: "nomad/a nomad/b"},
		{configured: "consul", step: "consul open", fault: errInjected, want: errInjected, listed: "lxd/a lxd/b"},
		{kinds: "vault", step: "vault list", fault: errInjected, want: errInjected, listed: "vault/a vault/b"},
		{configured: "consul", step: "lxd open", fault: lxd.ErrNoServer, listed: "consul/a consul/b"},
		{step: "lxd open", fault: lxd.ErrNoServer, want: mint.ErrNothingToList},
		{remote: "far", step: "lxd open", fault: lxd.ErrNoServer, want: lxd.ErrNoServer},
		{kinds: "consul", remote: "far", want: mint.ErrRemoteUnused},
	} {
		w := newWorld(t)
		w.fail[c.step], w.Servers.Configured = c.fault, strings.Fields(c.configured)
		machines, err := w.List(t.Context(), strings.Fields(c.kinds), c.remote)
		var listed []string
		for _, m := range machines {
			listed = append(listed, m.Kind+"/"+m.Name)
		}
		if !errors.Is(err, c.want) || strings.Join(listed, " ") != c.listed {
			t.Errorf("%d: listed %v, and got %v", i, listed, err)
		}
	}
}

func TestRevokeActsOnlyOnWhatWasMeant(t *testing.T) {
	for _, c := range []struct {
		req     mint.RevokeRequest
		want    error
		revoked string
	}{
		{mint.RevokeRequest{Kind: mint.Nomad, Name: "web"}, nil, "web"},
		{mint.RevokeRequest{Kind: mint.LXD, Name: "web", Remote: "far"}, nil, "web"},
		{mint.RevokeRequest{Kind: mint.Consul, Name: "web", Remote: "far"}, mint.ErrRemoteUnused, ""},
		{mint.RevokeRequest{Kind: mint.Vault}, mint.ErrNoName, ""},
	} {
		w := newWorld(t)
		if _, err := w.Revoke(t.Context(), c.req); !errors.Is(err, c.want) || strings.Join(w.revoked, " ") != c.revoked {
			t.Errorf("%+v: revoked %v, and got %v", c.req, w.revoked, err)
		}
	}
}
