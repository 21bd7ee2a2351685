package provider

import (
	"context"
	"errors"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator/bootstrap"
	"github.com/tokenjoin/tokenjoin/internal/operator/bootstrap/setup"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/stream"
)

// storeModel says where a management secret is kept.
type storeModel struct {
	VaultPath   types.String `tfsdk:"vault_path"`
	AgeFile     types.String `tfsdk:"age_file"`
	AgeIdentity types.String `tfsdk:"age_identity_file"`
	SecretFile  types.String `tfsdk:"secret_file"`
	Vault       types.Object `tfsdk:"vault"`
	Timeout     types.String `tfsdk:"timeout"`
}

func storeAttributes() map[string]schema.StringAttribute {
	return map[string]schema.StringAttribute{
		"vault_path":        text(`The KV version 2 secret in whose field "token" the secret is kept.`),
		"age_file":          text("The file in which it is kept, encrypted with age."),
		"age_identity_file": text("The file of the key that decrypts age_file."),
		"secret_file":       text("The plain file in which it is kept.", check(checkSecretFile)),
		"timeout":           timeout(),
	}
}

func checkSecretFile(name string) error {
	if stream.Is(name) || secret.New(name).IsUUID() {
		return fault.New(fault.Usage, "this is not the name of a regular file").
			Next("give the secret itself to secret_wo")
	}
	return nil
}

func (m storeModel) place() setup.Place {
	return setup.Place{
		VaultPath: m.VaultPath.ValueString(), SecretFile: m.SecretFile.ValueString(),
		AgeFile: m.AgeFile.ValueString(), AgeIdentity: m.AgeIdentity.ValueString(),
	}
}

func (c call) host() setup.Host {
	return setup.Host{Endpoint: c.endpoints.Of, FS: disk.New(disk.Linux{}), Stdin: strings.NewReader(""), Log: c.log}
}

// store replaces the next steps that are about the command line.
func (c call) store(ctx context.Context, place setup.Place) (bootstrap.Store, secret.Value, error) {
	store, supplied, err := c.host().Store(ctx, place)
	switch {
	case errors.Is(err, setup.ErrPlace):
		err = fault.Of(err).Next("set one of them")
	case errors.Is(err, setup.ErrSecretAsPath):
		err = fault.Of(err).Next("give it to secret_wo")
	}
	return store, supplied, err
}

func errEmpty(store bootstrap.Store) *fault.Error {
	return fault.New(fault.NoToken, "%s holds no secret", store)
}
