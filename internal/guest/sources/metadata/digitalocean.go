package metadata

import (
	"context"

	"github.com/tokenjoin/tokenjoin/internal/guest/imds"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
)

type digitalOcean struct{ client *imds.Client }

func (d digitalOcean) fetch(ctx context.Context, _ func(string) bool) (content, error) {
	data, err := optional(d.client.Get(ctx, "/metadata/v1/user-data", nil))
	return content{userData: data}, err
}

func (digitalOcean) removal(context.Context, string) *source.ReadOnlyError {
	return &source.ReadOnlyError{Reason: "DigitalOcean has no command that clears a Droplet's user-data"}
}
