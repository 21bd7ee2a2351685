package provider

import (
	"context"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/instancekey"
)

// parseImportID reads [REMOTE:]INSTANCE or [REMOTE:]PROJECT/INSTANCE[/CLIENT].
func (m *lxdModel) parseImportID(id string) bool {
	parts := strings.Split(id, "/")
	if remote, rest, found := strings.Cut(parts[0], ":"); found {
		m.Remote, parts[0] = optional(remote), rest
	}
	if len(parts) > 3 || slices.Contains(parts, "") {
		return false
	}
	if len(parts) > 1 {
		m.Project, parts = types.StringValue(parts[0]), parts[1:]
	}
	if m.Instance = types.StringValue(parts[0]); len(parts) > 1 && parts[1] != parts[0] {
		m.Name = types.StringValue(parts[1])
	}
	return true
}

// ImportState only reads. A certificate that has no record gets one at the next apply.
func (r *lxdJoin) ImportState(
	ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse,
) {
	var m lxdModel
	resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("id"), req.ID)...) // which makes the rest null
	if resp.Diagnostics.Append(resp.State.Get(ctx, &m)...); !m.parseImportID(req.ID) {
		resp.Diagnostics.AddError("Cannot import "+req.ID,
			"Next: give [REMOTE:]INSTANCE, [REMOTE:]PROJECT/INSTANCE or [REMOTE:]PROJECT/INSTANCE/CLIENT")
		return
	}
	r.do(ctx, m.step("import "+req.ID, &resp.Diagnostics), func(ctx context.Context, c call) error {
		own, found, err := c.mints.ImportLXD(ctx, m.clientName().ValueString(), m.delivery().To)
		if err != nil {
			return err
		}
		if join, usual := instancekey.Join(own.Key); !usual {
			m.Key = optional(own.Key)
		} else if join != config.DefaultJoin {
			m.Join = types.StringValue(join)
		}
		m.record(own.Owned)
		m.Addresses = textList(found.Addresses)
		m.setRights(importedRights(*found.Rights))
		resp.Diagnostics.Append(resp.State.Set(ctx, &m)...)
		notes := lxdNotes{Client: own.ClientNotes, Applied: m.rights(), Imported: true}
		writeNotes(ctx, resp.Private, notes, &resp.Diagnostics)
		return nil
	})
}
