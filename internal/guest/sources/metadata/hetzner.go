package metadata

import (
	"context"

	"github.com/tokenjoin/tokenjoin/internal/guest/imds"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
)

type hetzner struct{ client *imds.Client }

func (h hetzner) fetch(ctx context.Context, _ func(string) bool) (content, error) {
	data, err := optional(h.client.Get(ctx, "/hetzner/v1/userdata", nil))
	return content{userData: data}, err
}

func (hetzner) removal(context.Context, string) *source.ReadOnlyError {
	return &source.ReadOnlyError{Reason: "Hetzner has no command that clears a running server's user-data"}
}
