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
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/instancekey"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

const defaultTTL = 10 * time.Minute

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
	Created  types.String `tfsdk:"instance_created_at"`
	Live     types.Bool   `tfsdk:"live"`
}

func deliveryAttributes() map[string]schema.Attribute {
	needsInstance := stringvalidator.AlsoRequires(path.MatchRoot("instance"))
	return map[string]schema.Attribute{
		"instance":            fixedText("The LXD instance in whose config the token is put."),
		"project":             fixedText("The instance's project.", needsInstance),
		"remote":              fixedText("The lxc remote that has the instance. Default: the local socket.", needsInstance),
		"join":                fixedText("The guest's name for this join, where it has several.", check(config.CheckName)),
		"key":                 fixedText("The instance key, in place of the join's own.", needsInstance, stringvalidator.ConflictsWith(path.MatchRoot("join"))),
		"ttl":                 text("How long a new token can be spent. Default: 10m.", check(checkDuration)),
		"wait":                schema.BoolAttribute{Optional: true, Description: "Finish creating only once the guest has joined, and its key is removed. Set it for an lxd_instance, which would read the token into the state."},
		"timeout":             timeout(),
		"triggers":            triggers(),
		"expires_at":          result("When the token runs out, if it is not spent."),
		"instance_created_at": result("When the instance was created, which tells it from a later one of the same name."),
		"live":                live(),
	}
}

func (m *deliveryModel) step(what string, diags *diag.Diagnostics) step {
	return step{what: what, timeout: duration(m.Timeout, defaultTimeout), diags: diags, servers: servers{}}
}

func (m *deliveryModel) join() string { return cmp.Or(m.Join.ValueString(), config.DefaultJoin) }

func (m *deliveryModel) place() lxd.Place {
	return lxd.Place{Project: m.Project.ValueString(), Instance: m.Instance.ValueString(), Key: cmp.Or(m.Key.ValueString(), instancekey.Key(m.join()))}
}

// onHost connects to the instance's server for as long as work takes.
func (m *deliveryModel) onHost(c call, work func(*lxd.Operator) error) error {
	o, err := lxd.NewOperator(c.getenv, pinned.System(), m.Remote.ValueString(), c.log)
	if err != nil {
		return err
	}
	defer o.Close()
	return work(o)
}

func (m *deliveryModel) created() time.Time {
	when, _ := time.Parse(time.RFC3339Nano, m.Created.ValueString()) // deliver wrote it
	return when
}

// deliver mints into the instance's key, and waits if it is asked to. If it fails, it empties the key.
func (m *deliveryModel) deliver(ctx context.Context, c call, host *lxd.Operator, mint func(context.Context) (*operator.Minted, error)) error {
	key := host.Key(m.place())
	var minted *operator.Minted
	_, err := operator.Issue(ctx, func(ctx context.Context) (*operator.Minted, error) {
		created, _, err := host.Created(ctx, m.place())
		if err != nil {
			return nil, err
		}
		m.Created = types.StringValue(created.UTC().Format(time.RFC3339Nano))
		minted, err = mint(ctx)
		return minted, err
	}, key, c.log)
	if minted == nil {
		return err
	}
	m.Expires = moment(minted.Expires)
	if err != nil {
		ctx, cancel := operator.Cleanup(ctx)
		defer cancel()
		_ = key.Take(ctx, minted.Token) // an edit that was interrupted may have got through
		return err
	}
	if !m.Wait.ValueBool() || minted.Token.Empty() {
		return nil
	}
	if err = operator.Wait(ctx, minted, key, c.log); fault.Is(err, fault.Pending) {
		c.log.Warn(err.Error())
		return nil
	}
	return err
}

// undo takes back a creation that failed. It reports whether something is left, which the state must then hold,
// as tainted, for the next apply or destroy to remove.
func undo(ctx context.Context, c call, revoke func(context.Context) error) (left bool) {
	ctx, cancel := operator.Cleanup(ctx)
	defer cancel()
	err := revoke(ctx)
	if err != nil {
		c.log.Warn("what was minted is left for the next apply or destroy: " + err.Error())
	}
	return err != nil
}

// unchanging is for a resource that does all of its work on creation.
type unchanging struct{}

// Update takes in the attributes that matter only to a later step.
func (unchanging) Update(_ context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	resp.State.Raw = req.Plan.Raw
}
