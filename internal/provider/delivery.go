package provider

import (
	"cmp"
	"time"

	"github.com/hashicorp/terraform-plugin-framework-validators/listvalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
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
	Recheck  types.List   `tfsdk:"recheck"`
	Expires  types.String `tfsdk:"expires_at"`
	Created  types.String `tfsdk:"instance_created_at"`
	Live     types.Bool   `tfsdk:"live"`
	Drift    types.String `tfsdk:"drift"`
}

func deliveryAttributes() map[string]schema.Attribute {
	needsInstance := stringvalidator.AlsoRequires(path.MatchRoot("instance"))
	return map[string]schema.Attribute{
		"instance": text("The LXD instance in whose config the token is put."),
		"project":  text("The instance's project.", needsInstance),
		"remote":   fixedText("The lxc remote that has the instance. Default: the local socket.", needsInstance),
		"join":     text("The guest's name for this join, where it has several.", check(config.CheckName)),
		"key": text("The instance key, in place of the join's own.",
			needsInstance, stringvalidator.ConflictsWith(path.MatchRoot("join"))),
		"ttl": text("How long a new token can be spent. Default: 10m.", check(checkDuration)),
		"wait": boolean("Finish only once the guest has joined, and its key is removed. " +
			"Set it for an lxd_instance, which would read the token into the state."),
		"timeout": timeout(),
		"triggers": schema.MapAttribute{
			Optional: true, ElementType: types.StringType,
			Description: "Any values. A change to them gives the machine a new token.",
		},
		"recheck": schema.ListAttribute{
			Optional: true, ElementType: types.StringType,
			Validators: []validator.List{listvalidator.AlsoRequires(path.MatchRoot("instance"))},
			Description: "Results of the resource that makes the instance, such as its status. When a plan cannot " +
				"tell them, the apply checks whether the instance is new, and only then mints.",
		},
		"expires_at": result("When the token runs out, if it is not spent."),
		"instance_created_at": result(
			"When the instance was created, which tells it from a later one of the same name."),
		"live":  live(),
		"drift": drift(),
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
	expires, _ := time.Parse(time.RFC3339, m.Expires.ValueString())
	return mint.Owned{To: m.delivery().To, ID: m.ID.ValueString(), InstanceCreated: created, Expires: expires}
}

// record fills in the results. Stored beside an error, they taint the resource, for the next apply to remove.
func (m *deliveryModel) record(own mint.Owned) {
	m.ID, m.Live, m.Expires = types.StringValue(own.ID), types.BoolValue(true), moment(own.Expires)
	if own.Instance != "" {
		m.Created = types.StringValue(own.InstanceCreated.UTC().Format(time.RFC3339Nano))
	}
}

// found stores what a refresh has found.
func (m *deliveryModel) found(c mint.Check) {
	m.Live, m.Drift = types.BoolValue(c.Live), optional(c.Drift)
}
