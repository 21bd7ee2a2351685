package provider

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"
)

// consulTicket is tokenjoin_consul_ticket.
type consulTicket struct{ *plugin }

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
