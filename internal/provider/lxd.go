package provider

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"
)

// lxdJoin is tokenjoin_lxd_join.
type lxdJoin struct{ *plugin }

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
