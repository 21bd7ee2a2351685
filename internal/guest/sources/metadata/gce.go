package metadata

import (
	"cmp"
	"context"
	"net/http"
	"path"

	"github.com/tokenjoin/tokenjoin/internal/guest/imds"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/quote"
)

// gce reads the instance's attributes, and not the project's: a one-time token is for one machine.
type gce struct{ client *imds.Client }

func (g gce) get(ctx context.Context, path string) ([]byte, error) {
	return g.client.Get(ctx, "/computeMetadata/v1/"+path, http.Header{"Metadata-Flavor": {"Google"}})
}

func (g gce) fetch(ctx context.Context, _ func(string) bool) (content, error) {
	body, err := g.get(ctx, "instance/attributes/?recursive=true")
	if err != nil {
		return content{}, err
	}
	var attributes map[string]string
	err = decode(body, &attributes)
	// User-data is known to be base64 by its shape, so user-data-encoding is not needed.
	return content{userData: []byte(attributes[userData]), labels: attributes}, err
}

func (g gce) removal(ctx context.Context, attribute string) *source.ReadOnlyError {
	ask := func(placeholder, path string) string {
		body, err := g.get(ctx, path)
		return fact(placeholder, body, err)
	}
	return &source.ReadOnlyError{
		Reason: "only Compute Engine's API can remove an attribute, and it removes all of it",
		Command: quote.Shell("gcloud", "compute", "instances", "remove-metadata", ask("INSTANCE", "instance/name"),
			"--project", ask("PROJECT", "project/project-id"), "--zone", path.Base(ask("ZONE", "instance/zone")),
			"--keys", cmp.Or(attribute, userData)),
	}
}
