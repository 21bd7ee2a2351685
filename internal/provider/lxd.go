package provider

import (
	"cmp"
	"context"
	"errors"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
)

// lxdJoin is tokenjoin_lxd_join.
type lxdJoin struct {
	*plugin
	unchanging
}

type lxdModel struct {
	deliveryModel
	ID         types.String `tfsdk:"id"`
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
	resp.Schema = schema.Schema{Description: "Has an LXD server trust one of its instances. The token stays out of the state.", Attributes: a}
}

func (m *lxdModel) request() lxd.MintRequest {
	return lxd.MintRequest{
		Name: m.ID.ValueString(), Place: new(m.place()), TTL: duration(m.TTL, defaultTTL),
		Restricted: m.Restricted.ValueBool(), Projects: texts(m.Projects), Addresses: texts(m.Addresses),
	}
}

// ValidateConfig refuses what would otherwise give other rights than it seems to.
func (*lxdJoin) ValidateConfig(ctx context.Context, req resource.ValidateConfigRequest, resp *resource.ValidateConfigResponse) {
	var m lxdModel
	resp.Diagnostics.Append(req.Config.Get(ctx, &m)...)
	switch at := path.Root("projects"); {
	case m.Projects.IsNull(), m.Projects.IsUnknown(), m.Restricted.IsUnknown():
	case len(m.Projects.Elements()) > 0 && m.Restricted.Equal(types.BoolValue(false)):
		resp.Diagnostics.AddAttributeError(at, "Only a restricted guest has projects", "Next: leave out restricted = false, or projects")
	case len(m.Projects.Elements()) == 0 && m.Restricted.IsNull():
		resp.Diagnostics.AddAttributeError(at, "An empty list of projects would give the guest all of them", "Next: set restricted, to true or false")
	}
}

func (r *lxdJoin) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var m lxdModel
	if resp.Diagnostics.Append(req.Config.Get(ctx, &m)...); resp.Diagnostics.HasError() {
		return
	}
	name := cmp.Or(m.Name.ValueString(), m.Instance.ValueString())
	m.ID, m.Live = types.StringValue(name), types.BoolValue(true)
	var left bool
	if r.do(ctx, m.step("join "+name+" to LXD", &resp.Diagnostics), func(ctx context.Context, c call) error {
		return m.onHost(c, func(o *lxd.Operator) error {
			var made bool
			err := m.deliver(ctx, c, o, func(ctx context.Context) (*operator.Minted, error) {
				minted, err := mintOwn(ctx, c, o, m.request(), !m.Restricted.IsNull() || !m.Projects.IsNull())
				made = err == nil && !minted.Token.Empty() && !minted.Reused
				return minted, err
			})
			left = err != nil && made && undo(ctx, c, func(ctx context.Context) error { return m.revoke(ctx, o) })
			return err
		})
	}) || left {
		resp.Diagnostics.Append(resp.State.Set(ctx, &m)...)
	}
}

// mintOwn is Mint for an operator that will revoke the outcome. It carries on from tokenjoin's own work for the same
// instance and rights, such as that of an apply which was killed, and from nobody else's. stated says that
// the resource names its rights.
func mintOwn(ctx context.Context, c call, o *lxd.Operator, req lxd.MintRequest, stated bool) (*operator.Minted, error) {
	const nameTaken = "set name to another, or remove that one with `lxc config trust remove` or `lxc config trust revoke-token`"
	look := func() (lxd.Standing, error) {
		s, err := o.Look(ctx, req.Name)
		if err == nil && !s.Ours && s.State != operator.Expired {
			err = fault.New(fault.Usage, "the server has a client or a token named %q that tokenjoin did not make", req.Name).
				Next(nameTaken)
		}
		return s, err
	}
	before, err := look()
	if err != nil {
		return nil, err
	}
	if before.State == operator.Joined || before.State == operator.Pending {
		if alike, err := o.MintedLike(ctx, req); err != nil {
			return nil, err
		} else if !alike {
			return nil, fault.New(fault.Usage, "tokenjoin has already minted for %q, with other rights than these or for no instance", req.Name).
				Next(nameTaken)
		}
	}
	// The state could not show inherited rights, so the resource has to name them.
	if before.State != operator.Joined && before.State != operator.Pending {
		if kept, err := o.Inherit(ctx, req, lxd.Stated{Rights: stated}); err != nil {
			return nil, err
		} else if kept.Inherited {
			return nil, fault.New(fault.Usage, "%q would get everything, but was restricted before", req.Name).
				Next("set projects, or restricted = false")
		}
	}
	req.Replace = before.State == operator.Orphaned
	minted, err := o.Mint(ctx, req)
	if errors.Is(err, lxd.ErrNameTaken) {
		return nil, fault.New(fault.Usage, "%w", err).Next("set name to another")
	}
	if err != nil || !minted.Token.Empty() && !minted.Reused {
		return minted, err
	}
	if _, err := look(); err != nil { // a stranger may have come since the first look
		return nil, err
	}
	c.log.Warn("tokenjoin had already minted for " + req.Name + "; this resource now owns that join, and revokes it when it is destroyed")
	return minted, nil
}

func (r *lxdJoin) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var m lxdModel
	if resp.Diagnostics.Append(req.State.Get(ctx, &m)...); resp.Diagnostics.HasError() {
		return
	}
	name := m.ID.ValueString()
	r.refresh(ctx, m.step("check the join of "+name, &resp.Diagnostics), func(ctx context.Context, c call) error {
		return m.onHost(c, func(o *lxd.Operator) error {
			s, err := o.Look(ctx, name)
			if err != nil {
				return err
			}
			elsewhere, err := o.MintedElsewhere(ctx, name, m.created())
			if err == nil {
				live := s.Ours && !elsewhere && (s.State == operator.Pending || s.State == operator.Joined)
				resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("live"), live)...)
			}
			return err
		})
	})
}

func (r *lxdJoin) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var m lxdModel
	if resp.Diagnostics.Append(req.State.Get(ctx, &m)...); resp.Diagnostics.HasError() {
		return
	}
	r.do(ctx, m.step("revoke the join of "+m.ID.ValueString(), &resp.Diagnostics), func(ctx context.Context, c call) error {
		return m.onHost(c, func(o *lxd.Operator) error { return m.revoke(ctx, o) })
	})
}

// revoke spares a join that has since been made for another instance under the same name.
func (m *lxdModel) revoke(ctx context.Context, o *lxd.Operator) error {
	if elsewhere, err := o.MintedElsewhere(ctx, m.ID.ValueString(), m.created()); err != nil || elsewhere {
		return err
	}
	return o.Revoke(ctx, m.ID.ValueString())
}
