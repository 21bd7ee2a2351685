package provider

import (
	"cmp"
	"context"
	"time"

	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/operator/deliver"
	"github.com/tokenjoin/tokenjoin/internal/operator/mint"
)

// deliveryModel is what the resources that mint have in common.
type deliveryModel struct {
	ID       types.String `tfsdk:"id"`
	Instance types.String `tfsdk:"instance"`
	Project  types.String `tfsdk:"project"`
	Remote   types.String `tfsdk:"remote"`
	Join     types.String `tfsdk:"join"`
	Key      types.String `tfsdk:"key"`
	TTL      types.String `tfsdk:"ttl"`
	Wait     types.Bool   `tfsdk:"wait"`
	Timeout  types.String `tfsdk:"timeout"`
	Triggers types.Map    `tfsdk:"triggers"`
	Expires  types.String `tfsdk:"expires_at"`
	Created  types.String `tfsdk:"instance_created_at"`
	Live     types.Bool   `tfsdk:"live"`
}

func deliveryAttributes() map[string]schema.Attribute {
	needsInstance := stringvalidator.AlsoRequires(path.MatchRoot("instance"))
	return map[string]schema.Attribute{
		"instance": fixedText("The LXD instance in whose config the token is put."),
		"project":  fixedText("The instance's project.", needsInstance),
		"remote":   fixedText("The lxc remote that has the instance. Default: the local socket.", needsInstance),
		"join":     fixedText("The guest's name for this join, where it has several.", check(config.CheckName)),
		"key": fixedText("The instance key, in place of the join's own.",
			needsInstance, stringvalidator.ConflictsWith(path.MatchRoot("join"))),
		"ttl": text("How long a new token can be spent. Default: 10m.", check(checkDuration)),
		"wait": boolean("Finish creating only once the guest has joined, and its key is removed. " +
			"Set it for an lxd_instance, which would read the token into the state."),
		"timeout":    timeout(),
		"triggers":   triggers(),
		"expires_at": result("When the token runs out, if it is not spent."),
		"instance_created_at": result(
			"When the instance was created, which tells it from a later one of the same name."),
		"live": live(),
	}
}

func (m *deliveryModel) step(what string, diags *diag.Diagnostics) step {
	return step{what: what, timeout: duration(m.Timeout, defaultTimeout), diags: diags, servers: servers{}}
}

// delivery names the join "default" for every kind of token, since released configurations rely on that.
func (m *deliveryModel) delivery() mint.Delivery {
	return mint.Delivery{
		To: deliver.To{
			Instance: m.Instance.ValueString(), Project: m.Project.ValueString(), Remote: m.Remote.ValueString(),
			Key: m.Key.ValueString(), Join: cmp.Or(m.Join.ValueString(), config.DefaultJoin),
		},
		Wait: m.Wait.ValueBool(), Timeout: duration(m.Timeout, defaultTimeout),
	}
}

// owned reads what record wrote.
func (m *deliveryModel) owned() mint.Owned {
	created, _ := time.Parse(time.RFC3339Nano, m.Created.ValueString())
	return mint.Owned{To: m.delivery().To, ID: m.ID.ValueString(), InstanceCreated: created}
}

// record fills in the results. Stored beside an error, they taint the resource, for the next apply to remove.
func (m *deliveryModel) record(own mint.Owned) {
	m.ID, m.Live, m.Expires = types.StringValue(own.ID), types.BoolValue(true), moment(own.Expires)
	if own.Instance != "" {
		m.Created = types.StringValue(own.InstanceCreated.UTC().Format(time.RFC3339Nano))
	}
}

// unchanging is for a resource that does all of its work on creation.
type unchanging struct{}

// Update takes in the attributes that matter only to a later step.
func (unchanging) Update(_ context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	resp.State.Raw = req.Plan.Raw
}
