package provider

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework-validators/resourcevalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator/bootstrap"
	"github.com/tokenjoin/tokenjoin/internal/operator/bootstrap/setup"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// aclBootstrap is tokenjoin_bootstrap.
type aclBootstrap struct{ *plugin }

type bootstrapModel struct {
	storeModel
	Kind          types.String `tfsdk:"kind"`
	AgeRecipients types.List   `tfsdk:"age_recipients"`
	Secret        types.String `tfsdk:"secret_wo"`
	Consul        types.Object `tfsdk:"consul"`
	Nomad         types.Object `tfsdk:"nomad"`
	Triggers      types.Map    `tfsdk:"triggers"`
	Accessor      types.String `tfsdk:"accessor"`
}

func (*aclBootstrap) Metadata(_ context.Context, req resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_bootstrap"
}

func (*aclBootstrap) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	attributes := map[string]schema.Attribute{
		"kind":           required(fixedText("consul or nomad.", stringvalidator.OneOf(setup.Kinds()...))),
		"age_recipients": list("The public keys to which age_file is encrypted."),
		"secret_wo": schema.StringAttribute{
			Optional: true, Sensitive: true, WriteOnly: true,
			Description: "A secret of your own, a UUID, in place of a generated one.",
			Validators: []validator.String{
				check(checkSecret), stringvalidator.ConflictsWith(path.MatchRoot("secret_file")),
			},
		},
		"consul":   serverAttribute("consul"),
		"nomad":    serverAttribute("nomad"),
		"vault":    serverAttribute("vault"),
		"triggers": triggers(),
		"accessor": schema.StringAttribute{
			Computed:    true,
			Description: "The management token's accessor. Null if the stored secret could not be read.",
		},
	}
	for name, attribute := range storeAttributes() {
		attributes[name] = attribute
	}
	resp.Schema = schema.Schema{
		Description: "Bootstraps a cluster's ACLs in a way that can be repeated. The secret stays out of the state.",
		Attributes:  attributes,
	}
}

func checkSecret(text string) error {
	if !secret.New(text).IsUUID() {
		return bootstrap.NotUUID("secret_wo")
	}
	return nil
}

func (*aclBootstrap) ConfigValidators(context.Context) []resource.ConfigValidator {
	at := path.MatchRoot
	return []resource.ConfigValidator{
		resourcevalidator.AtLeastOneOf(at("vault_path"), at("age_file"), at("secret_file"), at("secret_wo")),
		resourcevalidator.Conflicting(at("vault_path"), at("age_file")),
		resourcevalidator.Conflicting(at("consul"), at("nomad")),
	}
}

func (m *bootstrapModel) step(verb string, diags *diag.Diagnostics) step {
	return step{
		what: verb + " " + m.Kind.ValueString(), timeout: duration(m.Timeout, defaultTimeout), diags: diags,
		servers: servers{"consul": m.Consul, "nomad": m.Nomad, "vault": m.Vault},
	}
}

func (m *bootstrapModel) open(
	ctx context.Context, c call,
) (server bootstrap.Server, store bootstrap.Store, supplied secret.Value, err error) {
	kind := m.Kind.ValueString()
	if other := map[string]types.Object{"consul": m.Nomad, "nomad": m.Consul}[kind]; !other.IsNull() {
		return nil, nil, supplied, fault.New(fault.Usage,
			"the resource says how to reach another kind of server than %s", kind).
			Next("correct kind, or set %s = {...}", kind)
	}
	if server, err = c.host().Server(kind); err != nil {
		return nil, nil, supplied, err
	}
	place := m.place()
	place.AgeRecipients = texts(m.AgeRecipients)
	if place.VaultPath+place.AgeFile+place.SecretFile+place.AgeIdentity == "" && len(place.AgeRecipients) == 0 {
		return server, &bootstrap.Nowhere{From: "secret_wo"}, supplied, nil
	}
	store, supplied, err = c.store(ctx, place)
	return server, store, supplied, err
}

func (r *aclBootstrap) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	r.converge(ctx, req.Config, &resp.State, &resp.Diagnostics)
}

func (r *aclBootstrap) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	r.converge(ctx, req.Config, &resp.State, &resp.Diagnostics)
}

// converge reads the config, since a plan lacks what is write-only.
func (r *aclBootstrap) converge(ctx context.Context, config tfsdk.Config, state *tfsdk.State, diags *diag.Diagnostics) {
	var m bootstrapModel
	if diags.Append(config.Get(ctx, &m)...); diags.HasError() {
		return
	}
	if r.do(ctx, m.step("bootstrap", diags), func(ctx context.Context, c call) error {
		server, store, supplied, err := m.open(ctx, c)
		if err != nil {
			return err
		}
		if !m.Secret.IsNull() {
			supplied = secret.New(m.Secret.ValueString())
		}
		result, err := bootstrap.Run(ctx, server, store, supplied, c.log)
		if result.Accessor != "" {
			m.Accessor = types.StringValue(result.Accessor)
		}
		return err
	}) {
		m.Secret = types.StringNull()
		diags.Append(state.Set(ctx, &m)...)
	}
}

// Read has a cluster bootstrapped again if the stored secret does not manage it, as after a rebuild.
func (r *aclBootstrap) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var m bootstrapModel
	if resp.Diagnostics.Append(req.State.Get(ctx, &m)...); resp.Diagnostics.HasError() {
		return
	}
	r.refresh(ctx, m.step("check the bootstrap of", &resp.Diagnostics), func(ctx context.Context, c call) error {
		server, store, _, err := m.open(ctx, c)
		if _, unkept := store.(*bootstrap.Nowhere); err != nil || unkept {
			return err
		}
		held, err := store.Load(ctx)
		switch {
		case err != nil, held.Sealed != nil:
			return err
		case held.Secret.Empty():
			// Another bootstrap would fill the store with a secret that the cluster does not know.
			return errEmpty(store).
				Next("put the secret back; if the cluster is new, apply with -replace for this resource")
		}
		accessor, err := server.Accessor(ctx, held.Secret)
		switch {
		case err != nil:
			return err
		case accessor == "":
			resp.State.RemoveResource(ctx)
		default:
			resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("accessor"), accessor)...)
		}
		return nil
	})
}

// Delete leaves the cluster and the store alone: the token may be all that can manage the cluster.
func (*aclBootstrap) Delete(context.Context, resource.DeleteRequest, *resource.DeleteResponse) {}
