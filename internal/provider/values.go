package provider

import (
	"context"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/types"
)

// duration reads a value that checkDuration has passed.
func duration(value types.String, fallback time.Duration) time.Duration {
	if d, err := time.ParseDuration(value.ValueString()); err == nil {
		return d
	}
	return fallback
}

func moment(t time.Time) types.String {
	if t.IsZero() {
		return types.StringNull()
	}
	return types.StringValue(t.UTC().Format(time.RFC3339))
}

// texts is nil for a list that is null or unknown, and not for an empty one.
func texts(value types.List) []string {
	if value.IsNull() || value.IsUnknown() {
		return nil
	}
	all := []string{}
	for _, element := range value.Elements() {
		if s, ok := element.(types.String); ok {
			all = append(all, s.ValueString())
		}
	}
	return all
}

// optional is null for an empty text.
func optional(text string) types.String {
	if text == "" {
		return types.StringNull()
	}
	return types.StringValue(text)
}

// textList is null for nil.
func textList(all []string) types.List {
	list, _ := types.ListValueFrom(context.Background(), types.StringType, all) // cannot fail for these types
	return list
}
