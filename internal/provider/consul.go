package provider

import (
	"context"
	"errors"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/consul"
	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// spentKey marks, in private state, a ticket in user-data that was once seen to be spent.
const spentKey = "spent"

// consulTicket is tokenjoin_consul_ticket.
type consulTicket struct {
	*plugin
	unchanging
}

type consulModel struct {
	deliveryModel
	ID            types.String `tfsdk:"id"`
	Node          types.String `tfsdk:"node"`
	Datacenter    types.String `tfsdk:"datacenter"`
	Addresses     types.List   `tfsdk:"addresses"`
	RetryJoin     types.List   `tfsdk:"retry_join"`
	CAFile        types.String `tfsdk:"ca_file"`
	GossipKeyFile types.String `tfsdk:"gossip_key_file"`
	AutoEncrypt   types.Bool   `tfsdk:"auto_encrypt"`
	SigningKey    types.String `tfsdk:"signing_key_file"`
	Consul        types.Object `tfsdk:"consul"`
	Ticket        types.String `tfsdk:"ticket"`
	CloudConfig   types.String `tfsdk:"cloud_config"`
}

func (*consulTicket) Metadata(_ context.Context, req resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_consul_ticket"
}

// Schema leaves a ticket alone when only the way to the servers changes: a new one would rebuild a machine that has joined.
func (*consulTicket) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	a := deliveryAttributes()
	a["id"] = result("The ticket's name in Consul's KV store. It is no secret.")
	a["node"] = required(fixedText("The name of the node that is to join."))
	a["datacenter"] = fixedText("The datacenter. Default: the agent's.")
	a["addresses"] = list("The HOST:PORT at which the machine reaches the servers' HTTPS API.")
	a["retry_join"] = list("The servers' gossip HOST:PORT, or with signing_key_file their RPC one.")
	a["ca_file"] = text("The servers' CA, in place of the one by which the provider proves them.")
	a["gossip_key_file"] = text("The gossip key, in place of the cluster's keyring.")
	a["auto_encrypt"] = schema.BoolAttribute{Optional: true, Description: "Have the agent get its certificate from the servers. Default: if they allow it."}
	a["signing_key_file"] = fixedText("Sign an intro JWT for auto_config with this PEM key, in place of a one-time ticket.")
	a["consul"] = serverAttribute("consul")
	a["ticket"] = sensitive(result("The ticket. Null when it went to an instance."))
	a["cloud_config"] = sensitive(result("User-data that holds the ticket. Null when it went to an instance."))
	resp.Schema = schema.Schema{Description: "A ticket with which one machine becomes a Consul client.", Attributes: a}
}

func (*consulTicket) ValidateConfig(ctx context.Context, req resource.ValidateConfigRequest, resp *resource.ValidateConfigResponse) {
	var m consulModel
	resp.Diagnostics.Append(req.Config.Get(ctx, &m)...)
	if m.Wait.ValueBool() && !m.delivered() {
		resp.Diagnostics.AddAttributeError(path.Root("wait"), "No machine can get this ticket until the wait is over", "Next: set instance, or leave out wait")
	}
}

// delivered reports whether the ticket goes to an instance, and so not into the state.
func (m *consulModel) delivered() bool { return !m.Instance.IsNull() }

func (m *consulModel) step(verb string, diags *diag.Diagnostics) step {
	s := m.deliveryModel.step(verb+" the Consul ticket of "+m.Node.ValueString(), diags)
	s.servers["consul"] = m.Consul
	return s
}

func onConsul(work func(context.Context, call, *consul.Operator) error) func(context.Context, call) error {
	return func(ctx context.Context, c call) error {
		o, err := consul.NewOperator(c.getenv, pinned.System(), c.log)
		if err != nil {
			return err
		}
		defer o.Close()
		return work(ctx, c, o)
	}
}

func (r *consulTicket) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var m consulModel
	if resp.Diagnostics.Append(req.Config.Get(ctx, &m)...); resp.Diagnostics.HasError() {
		return
	}
	m.Live = types.BoolValue(true)
	var left bool
	if r.do(ctx, m.step("make", &resp.Diagnostics), onConsul(func(ctx context.Context, c call, o *consul.Operator) error {
		if !m.delivered() {
			return m.expose(ctx, o)
		}
		err := m.onHost(c, func(host *lxd.Operator) error {
			return m.deliver(ctx, c, host, func(ctx context.Context) (*operator.Minted, error) { return m.mint(ctx, o) })
		})
		left = err != nil && !m.ID.IsNull() && undo(ctx, c, func(ctx context.Context) error { return m.revoke(ctx, c, o) })
		return err
	})) || left {
		resp.Diagnostics.Append(resp.State.Set(ctx, &m)...)
	}
}

func (m *consulModel) expose(ctx context.Context, o *consul.Operator) error {
	minted, err := m.mint(ctx, o)
	if err != nil {
		return err
	}
	m.Expires, m.Ticket = moment(minted.Expires), types.StringValue(minted.Token.Reveal())
	m.CloudConfig = types.StringValue(operator.CloudConfig(m.join(), minted.Token).Reveal())
	return nil
}

func (m *consulModel) mint(ctx context.Context, o *consul.Operator) (*operator.Minted, error) {
	req := consul.MintRequest{
		Request: ticket.Request{TTL: duration(m.TTL, defaultTTL), Addresses: texts(m.Addresses), CAFile: m.CAFile.ValueString()},
		Node:    m.Node.ValueString(), Datacenter: m.Datacenter.ValueString(), Join: texts(m.RetryJoin),
		GossipKeyFile: m.GossipKeyFile.ValueString(), AutoEncrypt: m.AutoEncrypt.ValueBoolPointer(),
	}
	mint := o.Mint
	if !m.SigningKey.IsNull() {
		key, err := consul.ReadSigningKey(m.SigningKey.ValueString())
		if err != nil {
			return nil, err
		}
		mint = func(ctx context.Context, req consul.MintRequest) (*ticket.Ticket, error) {
			return o.MintIntro(ctx, req, key)
		}
	}
	t, err := mint(ctx, req)
	if err != nil {
		return nil, err
	}
	m.ID = types.StringValue(consul.TicketID(t))
	return &operator.Minted{Token: t.Encode(), Expires: t.Expires, Tracker: o.Track(t)}, nil
}

func parseTicket(text string) (*ticket.Ticket, error) {
	return ticket.Parse("consul", secret.New(paste.Token(text)))
}

// Read never gives up a spent ticket that is in user-data, whatever becomes of its record: to replace it would
// rebuild a machine that has joined.
func (r *consulTicket) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var m consulModel
	spent, diags := req.Private.GetKey(ctx, spentKey)
	if resp.Diagnostics.Append(append(diags, req.State.Get(ctx, &m)...)...); resp.Diagnostics.HasError() || spent != nil {
		return
	}
	r.refresh(ctx, m.step("check", &resp.Diagnostics), onConsul(func(ctx context.Context, c call, o *consul.Operator) error {
		state, err := m.look(ctx, c, o)
		if err != nil {
			return err
		}
		if state == operator.Joined && !m.delivered() {
			resp.Diagnostics.Append(resp.Private.SetKey(ctx, spentKey, []byte("true"))...)
		}
		resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("live"), state != operator.Expired && state != operator.Orphaned)...)
		return nil
	}))
}

func (m *consulModel) look(ctx context.Context, c call, o *consul.Operator) (operator.State, error) {
	if !m.delivered() {
		t, err := parseTicket(m.Ticket.ValueString())
		if err != nil {
			return "", err
		}
		return o.Track(t).State(ctx)
	}
	var replaced bool
	err := m.onHost(c, func(host *lxd.Operator) error {
		created, found, err := host.Created(ctx, m.place())
		replaced = !found || !created.IsZero() && !created.Equal(m.created())
		return err
	})
	switch {
	case err != nil:
		return "", err
	case replaced:
		return operator.Orphaned, nil
	case !m.SigningKey.IsNull():
		return operator.Pending, nil // Consul has no record of a JWT, and the state has no copy
	}
	return o.Look(ctx, m.Node.ValueString(), m.ID.ValueString())
}

func (r *consulTicket) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var m consulModel
	if resp.Diagnostics.Append(req.State.Get(ctx, &m)...); !resp.Diagnostics.HasError() {
		r.do(ctx, m.step("revoke", &resp.Diagnostics), onConsul(m.revoke))
	}
}

// revoke does what it can on each server, though the other may fail.
func (m *consulModel) revoke(ctx context.Context, c call, o *consul.Operator) error {
	err := m.revokeOnConsul(ctx, c, o)
	if !m.delivered() {
		return err
	}
	return errors.Join(err, m.onHost(c, func(host *lxd.Operator) error {
		return host.TakeIf(ctx, m.place(), func(text string) bool {
			t, err := parseTicket(text)
			return err == nil && consul.TicketID(t) == m.ID.ValueString()
		})
	}))
}

func (m *consulModel) revokeOnConsul(ctx context.Context, c call, o *consul.Operator) error {
	node := m.Node.ValueString()
	if !m.SigningKey.IsNull() {
		c.log.Warn("an intro JWT cannot be revoked, and a token that auto_config made for " + node + " is left for you to delete")
		return nil
	}
	if !m.delivered() {
		// The ticket's own cluster may be gone for good, so this cannot be an error.
		if _, err := m.look(ctx, c, o); errors.Is(err, operator.ErrForeign) {
			c.log.Warn("nothing was revoked for " + node + ": " + err.Error())
			return nil
		} else if fault.IsTemporary(err) {
			return err
		}
	}
	return o.RevokeTicket(ctx, node, m.ID.ValueString())
}
