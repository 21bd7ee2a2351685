package metadata

import (
	"context"
	"encoding/base64"
	"net/http"

	"github.com/tokenjoin/tokenjoin/internal/guest/imds"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/quote"
)

// azure reads user data. Custom data is not served here; it comes through cloud-init's copy.
type azure struct {
	client     *imds.Client
	resourceID string
}

func (a *azure) fetch(ctx context.Context, _ func(string) bool) (content, error) {
	body, err := a.client.Get(ctx, "/metadata/instance/compute?api-version=2021-08-01",
		http.Header{"Metadata": {"true"}})
	if err != nil {
		return content{}, err
	}
	var compute struct {
		ResourceID string `json:"resourceId"`
		UserData   string `json:"userData"`
		Tags       []struct {
			Name  string `json:"name"`
			Value string `json:"value"`
		} `json:"tagsList"`
	}
	if err := decode(body, &compute); err != nil {
		return content{}, err
	}
	data, err := base64.StdEncoding.DecodeString(compute.UserData)
	if err != nil {
		return content{}, errStrange()
	}
	a.resourceID = compute.ResourceID
	tags := map[string]string{}
	for _, tag := range compute.Tags {
		tags[tag.Name] = tag.Value
	}
	return content{userData: data, labels: tags}, nil
}

func (a *azure) removal(_ context.Context, tag string) *source.ReadOnlyError {
	id := fact("RESOURCE_ID", []byte(a.resourceID), nil)
	if tag != "" {
		return &source.ReadOnlyError{
			Reason:  "only Azure's API can delete a tag",
			Command: quote.Shell("az", "tag", "update", "--resource-id", id, "--operation", "Delete", "--tags", tag),
		}
	}
	return &source.ReadOnlyError{
		Reason:  "only Azure's API can clear the user data, and it clears all of it",
		Command: quote.Shell("az", "vm", "update", "--ids", id, "--user-data", ""),
	}
}
