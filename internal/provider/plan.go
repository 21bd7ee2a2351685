package provider

import (
	"context"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"
)

// changing reads the state and the plan of an update. It reports false for a creation or a destruction.
func changing(ctx context.Context, req resource.ModifyPlanRequest, state, plan any, diags *diag.Diagnostics) bool {
	if req.State.Raw.IsNull() || req.Plan.Raw.IsNull() {
		return false
	}
	diags.Append(append(req.State.Get(ctx, state), req.Plan.Get(ctx, plan)...)...)
	return !diags.HasError()
}

// planMint leaves the results of a mint unknown if the update may need one, and reports whether it has done so.
func (p *plugin) planMint(ctx context.Context, state, plan *deliveryModel, diags *diag.Diagnostics) bool {
	same := plan.Instance.Equal(state.Instance) && plan.Project.Equal(state.Project) && plan.Join.Equal(state.Join) &&
		plan.Key.Equal(state.Key) && plan.Triggers.Equal(state.Triggers) && plan.Recheck.Equal(state.Recheck) &&
		state.Drift.IsNull()
	if same && !plan.Recheck.IsNull() && state.Live.ValueBool() {
		// An apply plans again once the instance is made, and skips the update if recheck has come out as before.
		p.refresh(ctx, state.step("look at the instance "+state.Instance.ValueString(), diags),
			func(ctx context.Context, c call) error {
				replaced, err := c.mints.Replaced(ctx, state.owned())
				same = !replaced
				return err
			})
	}
	if !same {
		plan.Expires, plan.Created = types.StringUnknown(), types.StringUnknown()
	}
	return !same
}

// mayMint reports what planMint has decided.
func (m *deliveryModel) mayMint() bool { return m.Created.IsUnknown() }

// asksForToken reports whether a change calls for a new credential, though the instance is the same.
func (m *deliveryModel) asksForToken(was *deliveryModel) bool {
	return !m.Triggers.Equal(was.Triggers) || m.delivery().InstanceKey().Key != was.delivery().InstanceKey().Key
}

func sameSet(a, b []string) bool {
	set := func(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
	return slices.Equal(set(a), set(b))
}
