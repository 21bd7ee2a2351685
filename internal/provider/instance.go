package provider

import (
	"github.com/hashicorp/terraform-plugin-framework-validators/boolvalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/tokenjoin/tokenjoin/internal/config"
)

// deliveryModel is what the resources that mint have in common.
type deliveryModel struct {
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
	Live     types.Bool   `tfsdk:"live"`
}

func deliveryAttributes() map[string]schema.Attribute {
	instance := path.MatchRoot("instance")
	needsInstance := stringvalidator.AlsoRequires(instance)
	return map[string]schema.Attribute{
		"instance": fixedText("The LXD instance in whose config the token is put."),
		"project":  fixedText("The instance's project.", needsInstance),
		"remote":   fixedText("The lxc remote that has the instance. Default: the local socket.", needsInstance),
		"join":     fixedText("The guest's name for this join, where it has several.", check(config.CheckName)),
		"key":      fixedText("The instance key, in place of the join's own.", needsInstance, stringvalidator.ConflictsWith(path.MatchRoot("join"))),
		"ttl":      text("How long a new token can be spent. Default: 10m.", check(checkDuration)),
		"wait": schema.BoolAttribute{
			Optional: true, Description: "Finish creating only once the guest has joined.",
			Validators: []validator.Bool{boolvalidator.AlsoRequires(instance)},
		},
		"timeout":    timeout(),
		"triggers":   triggers(),
		"expires_at": result("When the token runs out, if it is not spent."),
		"live":       live(),
	}
}
