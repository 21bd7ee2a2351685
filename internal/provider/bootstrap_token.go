package provider

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework-validators/ephemeralvalidator"
	"github.com/hashicorp/terraform-plugin-framework/ephemeral"
	"github.com/hashicorp/terraform-plugin-framework/ephemeral/schema"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/tokenjoin/tokenjoin/internal/operator/bootstrap"
)

// bootstrapToken is the ephemeral tokenjoin_bootstrap_token. A plan opens it too, so it only reads.
type bootstrapToken struct{ *plugin }

type bootstrapTokenModel struct {
	storeModel
	Accessor types.String `tfsdk:"accessor"`
	Token    types.String `tfsdk:"token"`
}

func (*bootstrapToken) Metadata(_ context.Context, req ephemeral.MetadataRequest, resp *ephemeral.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_bootstrap_token"
}

func (*bootstrapToken) Schema(_ context.Context, _ ephemeral.SchemaRequest, resp *ephemeral.SchemaResponse) {
	vault, settings := serverAttribute("vault"), map[string]schema.Attribute{}
	for name, a := range vault.Attributes {
		settings[name] = schema.StringAttribute{Optional: true, Description: a.GetDescription()}
	}
	attributes := map[string]schema.Attribute{
		"vault": schema.SingleNestedAttribute{Optional: true, Attributes: settings, Description: vault.Description},
		"token": schema.StringAttribute{Computed: true, Sensitive: true, Description: "The management token's secret."},
		// Terraform, unlike OpenTofu, opens an ephemeral resource in the plan whatever its depends_on says.
		"accessor": schema.StringAttribute{
			Optional:    true,
			Description: "The accessor of a tokenjoin_bootstrap. The read then waits until that has stored the token.",
		},
	}
	for name, a := range storeAttributes() {
		attributes[name] = schema.StringAttribute{Optional: true, Description: a.Description, Validators: a.Validators}
	}
	resp.Schema = schema.Schema{
		Description: "Reads the management token that a bootstrap has stored, for other providers.",
		Attributes:  attributes,
	}
}

func (*bootstrapToken) ConfigValidators(context.Context) []ephemeral.ConfigValidator {
	at := path.MatchRoot
	return []ephemeral.ConfigValidator{
		ephemeralvalidator.ExactlyOneOf(at("vault_path"), at("age_file"), at("secret_file")),
		ephemeralvalidator.RequiredTogether(at("age_file"), at("age_identity_file")),
	}
}

func (r *bootstrapToken) Open(ctx context.Context, req ephemeral.OpenRequest, resp *ephemeral.OpenResponse) {
	var m bootstrapTokenModel
	if resp.Diagnostics.Append(req.Config.Get(ctx, &m)...); resp.Diagnostics.HasError() {
		return
	}
	s := step{
		what: "read the management token", servers: servers{"vault": m.Vault},
		timeout: duration(m.Timeout, defaultTimeout), diags: &resp.Diagnostics,
	}
	m.Token = types.StringUnknown()
	if r.unknown || r.do(ctx, s, func(ctx context.Context, c call) error {
		store, _, err := c.store(ctx, m.place())
		if err != nil {
			return err
		}
		held, err := store.Load(ctx)
		switch {
		case err != nil:
			return err
		case held.Secret.Empty():
			return errEmpty(store).
				Next("check the path; if this module bootstraps, set accessor = tokenjoin_bootstrap.NAME.accessor")
		case !held.Secret.IsUUID():
			return bootstrap.NotUUID(store.String())
		}
		m.Token = types.StringValue(held.Secret.Reveal())
		return nil
	}) {
		resp.Diagnostics.Append(resp.Result.Set(ctx, &m)...)
	}
}
