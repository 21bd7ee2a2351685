package provider

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/hashicorp/terraform-plugin-framework/diag"
)

// notesKey holds, in private state, what a resource must remember and no plan should show.
const notesKey = "notes"

// private is a resource's private state, whose type the framework does not export.
type private interface {
	GetKey(ctx context.Context, key string) ([]byte, diag.Diagnostics)
	SetKey(ctx context.Context, key string, value []byte) diag.Diagnostics
}

// readNotes leaves notes alone if the state has none, as one from an earlier release has not.
func readNotes[T any](ctx context.Context, from private, notes *T, diags *diag.Diagnostics) {
	data, failed := from.GetKey(ctx, notesKey)
	if diags.Append(failed...); data == nil {
		return
	}
	var stored T
	if err := json.Unmarshal(data, &stored); err != nil {
		diags.AddError("Cannot read the resource's private state", err.Error()+"\n\nNext: restore the state's backup")
	}
	*notes = stored
}

func writeNotes(ctx context.Context, to private, notes any, diags *diag.Diagnostics) {
	data, _ := json.Marshal(notes) // cannot fail for these types
	if was, _ := to.GetKey(ctx, notesKey); was != nil || !bytes.Equal(data, []byte("null")) {
		diags.Append(to.SetKey(ctx, notesKey, data)...)
	}
}
