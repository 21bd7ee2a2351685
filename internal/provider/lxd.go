package provider

import (
	"cmp"
	"context"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/tokenjoin/tokenjoin/internal/operator/mint"
)

// lxdJoin is tokenjoin_lxd_join.
type lxdJoin struct {
	*plugin
	unchanging
}

type lxdModel struct {
	deliveryModel
	Name       types.String `tfsdk:"name"`
	Restricted types.Bool   `tfsdk:"restricted"`
	Projects   types.List   `tfsdk:"projects"`
	Addresses  types.List   `tfsdk:"addresses"`
}

func (*lxdJoin) Metadata(_ context.Context, req resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_lxd_join"
}

func (*lxdJoin) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	a := deliveryAttributes()
	a["instance"] = required(a["instance"].(schema.StringAttribute))
	a["id"] = result("The name under which the server trusts the guest.")
	a["name"] = fixedText("The name under which the server is to trust the guest. Default: the instance's.")
	a["restricted"] = fixedBool("Confine the guest to projects.")
	a["projects"] = fixedList("The projects that a restricted guest may use.")
	a["addresses"] = fixedList("The HOST:PORT at which the guest reaches the server, in place of the server's own.")
	resp.Schema = schema.Schema{
		Description: "Has an LXD server trust one of its instances. The token stays out of the state.",
		Attributes:  a,
	}
}

func (m *lxdModel) request() mint.LXDRequest {
	return mint.LXDRequest{
		Name: m.Name.ValueString(), TTL: duration(m.TTL, mint.DefaultTTL), Addresses: texts(m.Addresses),
		Restricted: m.Restricted.ValueBoolPointer(), Projects: texts(m.Projects),
	}
}

// ValidateConfig refuses what would otherwise give other rights than it seems to.
func (*lxdJoin) ValidateConfig(
	ctx context.Context, req resource.ValidateConfigRequest, resp *resource.ValidateConfigResponse,
) {
	var m lxdModel
	resp.Diagnostics.Append(req.Config.Get(ctx, &m)...)
	switch at, err := path.Root("projects"), m.request().CheckRights(); {
	case m.Restricted.IsUnknown():
	case len(m.Projects.Elements()) > 0 && m.Restricted.Equal(types.BoolValue(false)):
		resp.Diagnostics.AddAttributeError(at, "Only a restricted guest has projects",
			"Next: leave out restricted = false, or projects")
	case err != nil:
		resp.Diagnostics.AddAttributeError(at, "An empty list of projects would give the guest all of them",
			explain(err))
	}
}

func (r *lxdJoin) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var m lxdModel
	if resp.Diagnostics.Append(req.Config.Get(ctx, &m)...); resp.Diagnostics.HasError() {
		return
	}
	name := cmp.Or(m.Name.ValueString(), m.Instance.ValueString())
	r.do(ctx, m.step("join "+name+" to LXD", &resp.Diagnostics), func(ctx context.Context, c call) error {
		own, err := c.mints.CreateLXD(ctx, m.request(), m.delivery())
		if own != nil {
			m.record(*own)
			resp.Diagnostics.Append(resp.State.Set(ctx, &m)...)
		}
		return err
	})
}

func (r *lxdJoin) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var m lxdModel
	if resp.Diagnostics.Append(req.State.Get(ctx, &m)...); resp.Diagnostics.HasError() {
		return
	}
	s := m.step("check the join of "+m.ID.ValueString(), &resp.Diagnostics)
	r.refresh(ctx, s, func(ctx context.Context, c call) error {
		live, err := c.mints.CheckLXD(ctx, m.owned())
		if err == nil {
			resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("live"), live)...)
		}
		return err
	})
}

func (r *lxdJoin) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var m lxdModel
	if resp.Diagnostics.Append(req.State.Get(ctx, &m)...); resp.Diagnostics.HasError() {
		return
	}
	s := m.step("revoke the join of "+m.ID.ValueString(), &resp.Diagnostics)
	r.do(ctx, s, func(ctx context.Context, c call) error { return c.mints.RevokeLXD(ctx, m.owned()) })
}
