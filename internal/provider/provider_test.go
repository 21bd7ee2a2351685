package provider

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/consul"
	"github.com/tokenjoin/tokenjoin/internal/operator/deliver"
	"github.com/tokenjoin/tokenjoin/internal/operator/mint"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

func fromJSON(t *testing.T, kind tftypes.Type, text string) tftypes.Value {
	t.Helper()
	value, err := tfprotov6.RawState{JSON: []byte(text)}.Unmarshal(kind)
	if err != nil {
		t.Fatal(err)
	}
	return value
}

// configured returns a provider with that block. The variables name sockets that do not exist.
func configured(t *testing.T, block string) *plugin {
	t.Helper()
	nowhere := filepath.Join(t.TempDir(), "nowhere")
	for _, name := range []string{"LXD_SOCKET", "LXD_CONF", "HOME"} {
		t.Setenv(name, nowhere)
	}
	for _, name := range []string{"CONSUL_HTTP_ADDR", "VAULT_ADDR", "NOMAD_ADDR"} {
		t.Setenv(name, "unix://"+nowhere)
	}
	p, ctx := New("test")().(*plugin), t.Context()
	var described provider.SchemaResponse
	p.Schema(ctx, provider.SchemaRequest{}, &described)
	kind := described.Schema.Type().TerraformType(ctx)
	config := tfsdk.Config{Schema: described.Schema, Raw: fromJSON(t, kind, block)}
	var resp provider.ConfigureResponse
	if p.Configure(ctx, provider.ConfigureRequest{Config: config}, &resp); resp.Diagnostics.HasError() {
		t.Fatal(resp.Diagnostics)
	}
	return p
}

func create(t *testing.T, r resource.Resource, body string) resource.CreateResponse {
	t.Helper()
	var described resource.SchemaResponse
	r.Schema(t.Context(), resource.SchemaRequest{}, &described)
	schema, kind := described.Schema, described.Schema.Type().TerraformType(t.Context())
	resp := resource.CreateResponse{State: tfsdk.State{Schema: schema, Raw: tftypes.NewValue(kind, nil)}}
	config := tfsdk.Config{Schema: schema, Raw: fromJSON(t, kind, body)}
	r.Create(t.Context(), resource.CreateRequest{Config: config}, &resp)
	return resp
}

func attribute[T any](t *testing.T, state tfsdk.State, name string) (value T) {
	t.Helper()
	if diags := state.GetAttribute(t.Context(), path.Root(name), &value); diags.HasError() {
		t.Fatal(diags)
	}
	return value
}

// fakeConsul mints, and says the same of every ticket.
type fakeConsul struct {
	mint.ConsulServer
	operator.Tracker
	endpoints mint.Endpoints
	asked     consul.MintRequest
	state     operator.State
	failure   error
	revoked   string
}

func (f *fakeConsul) serve(p *plugin) *consulTicket {
	p.newService = func(e mint.Endpoints, log *slog.Logger) *mint.Service {
		f.endpoints = e
		open := func() (mint.ConsulServer, error) { return f, nil }
		return &mint.Service{Log: log, Servers: mint.Servers{Consul: open}}
	}
	return &consulTicket{plugin: p}
}

func (*fakeConsul) Close()                                          {}
func (f *fakeConsul) Track(*ticket.Ticket) operator.Tracker         { return f }
func (f *fakeConsul) State(context.Context) (operator.State, error) { return f.state, f.failure }

func (f *fakeConsul) Mint(_ context.Context, req consul.MintRequest) (*ticket.Ticket, error) {
	f.asked = req
	return &ticket.Ticket{Kind: mint.Consul, Secret: secret.NewUUID()}, f.failure
}

func (f *fakeConsul) RevokeTicket(_ context.Context, node, id string) error {
	f.revoked = node + " " + id
	return nil
}

func TestAResourceOverridesTheBlockAndTheBlockTheVariables(t *testing.T) {
	t.Setenv("CONSUL_CACERT", "variable.pem")
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", "variable.token")
	t.Setenv("CONSUL_CLIENT_CERT", "variable.crt")
	p := configured(t, `{"lxd": {"dir": "/block"}, "vault": {"namespace": "block"}, "consul": {
		"address": "https://block.invalid", "token": "block", "ca_file": "block.pem", "ca_pem": "PEM"}}`)
	server := new(fakeConsul)
	r := server.serve(p)

	create(t, r, `{"node": "a", "consul": {"address": "https://own.invalid", "ca_file": "own.pem"}}`)
	if e := server.endpoints.Consul; e.URL != "https://own.invalid" || e.CAFile != "own.pem" || e.CAPEM != "" {
		t.Errorf("with settings of its own, a resource got %+v", e)
	}
	create(t, r, `{"node": "b"}`)
	if e := server.endpoints.Consul; e.URL != "https://block.invalid" || e.CAFile != "" || e.CAPEM != "PEM" ||
		e.Token.Reveal() != "block" || e.TokenFile != "" || e.ClientCert != "variable.crt" {
		t.Errorf("the next resource got %+v", e)
	}
	if e := server.endpoints; e.LXD.Socket != "/block/unix.socket" || e.Vault.Realm != "block" {
		t.Errorf("got %+v", e)
	}
}

func TestAConsulJoinKeepsItsReleasedName(t *testing.T) {
	for body, join := range map[string]string{`{"node": "a"}`: "default", `{"node": "a", "join": "consul"}`: "consul"} {
		server := new(fakeConsul)
		state := create(t, server.serve(configured(t, "{}")), body).State
		want := deliver.CloudConfig(join, secret.New(attribute[string](t, state, "ticket")))
		if attribute[string](t, state, "cloud_config") != want.Reveal() || server.asked.TTL != mint.DefaultTTL {
			t.Errorf("%s: the user-data is not for the join %s, or %+v was asked for", body, join, server.asked)
		}
	}
}

func TestATicketFromCreationToDestruction(t *testing.T) {
	server := &fakeConsul{failure: errors.ErrUnsupported}
	r := server.serve(configured(t, "{}"))
	if resp := create(t, r, `{"node": "a"}`); !resp.Diagnostics.HasError() || !resp.State.Raw.IsNull() {
		t.Errorf("a mint that failed gave %+v", resp)
	}
	server.failure = nil
	state := create(t, r, `{"node": "a"}`).State
	for _, c := range []struct {
		state    operator.State
		failure  error
		live     bool
		warnings int
	}{
		{operator.Pending, nil, true, 0},
		{operator.Expired, fault.New(fault.Unreachable, "down"), true, 1},
		{operator.Expired, nil, false, 0},
	} {
		server.state, server.failure = c.state, c.failure
		resp := resource.ReadResponse{State: state}
		r.Read(t.Context(), resource.ReadRequest{State: state}, &resp)
		if attribute[bool](t, resp.State, "live") != c.live || resp.Diagnostics.HasError() ||
			len(resp.Diagnostics) != c.warnings {
			t.Errorf("%+v: got %+v", c, resp.Diagnostics)
		}
	}
	var resp resource.DeleteResponse
	r.Delete(t.Context(), resource.DeleteRequest{State: state}, &resp)
	if server.revoked != "a "+attribute[string](t, state, "id") || len(resp.Diagnostics) != 0 {
		t.Errorf("revoked %q, with %v", server.revoked, resp.Diagnostics)
	}
}

func TestNothingIsMintedWhileTheBlockIsUnknown(t *testing.T) {
	server, p := new(fakeConsul), configured(t, "{}")
	p.unknown = true
	resp := create(t, server.serve(p), `{"node": "a"}`)
	if !resp.Diagnostics.HasError() || server.asked.Node != "" ||
		!strings.Contains(resp.Diagnostics[0].Detail(), "-target") {
		t.Errorf("got %v, and asked for %+v", resp.Diagnostics, server.asked)
	}
}
