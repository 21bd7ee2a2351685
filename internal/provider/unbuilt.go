package provider

import (
	"context"
	"github.com/hashicorp/terraform-plugin-framework/resource"
)

func (*lxdJoin) Create(_ context.Context, _ resource.CreateRequest, resp *resource.CreateResponse) {
	resp.Diagnostics.AddError("This resource has only its schema so far", "")
}
func (*lxdJoin) Read(_ context.Context, _ resource.ReadRequest, resp *resource.ReadResponse) {
	resp.Diagnostics.AddError("This resource has only its schema so far", "")
}
func (*lxdJoin) Update(_ context.Context, _ resource.UpdateRequest, resp *resource.UpdateResponse) {
	resp.Diagnostics.AddError("This resource has only its schema so far", "")
}
func (*lxdJoin) Delete(_ context.Context, _ resource.DeleteRequest, resp *resource.DeleteResponse) {
	resp.Diagnostics.AddError("This resource has only its schema so far", "")
}
func (*consulTicket) Create(_ context.Context, _ resource.CreateRequest, resp *resource.CreateResponse) {
	resp.Diagnostics.AddError("This resource has only its schema so far", "")
}
func (*consulTicket) Read(_ context.Context, _ resource.ReadRequest, resp *resource.ReadResponse) {
	resp.Diagnostics.AddError("This resource has only its schema so far", "")
}
func (*consulTicket) Update(_ context.Context, _ resource.UpdateRequest, resp *resource.UpdateResponse) {
	resp.Diagnostics.AddError("This resource has only its schema so far", "")
}
func (*consulTicket) Delete(_ context.Context, _ resource.DeleteRequest, resp *resource.DeleteResponse) {
	resp.Diagnostics.AddError("This resource has only its schema so far", "")
}
