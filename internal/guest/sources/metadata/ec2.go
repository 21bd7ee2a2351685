package metadata

import (
	"context"
	"net/url"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/guest/imds"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/quote"
)

type ec2 struct{ client *imds.EC2 }

// maxTags bounds the requests that a listing can cause. It is EC2's own limit for an instance.
const maxTags = 50

func (e ec2) fetch(ctx context.Context, wanted func(string) bool) (content, error) {
	data, err := optional(e.client.Get(ctx, "user-data"))
	if err != nil {
		return content{}, err
	}
	// The listing is missing unless the instance's metadata options allow tags.
	listing, err := optional(e.client.Get(ctx, "meta-data/tags/instance"))
	if err != nil {
		return content{}, err
	}
	tags := map[string]string{}
	for name := range strings.FieldsSeq(string(listing)) {
		if !wanted(name) {
			continue
		}
		if len(tags) == maxTags {
			return content{}, errStrange()
		}
		value, err := optional(e.client.Get(ctx, "meta-data/tags/instance/"+url.PathEscape(name)))
		if err != nil {
			return content{}, err
		}
		tags[name] = string(value)
	}
	launchIndex := func() ([]byte, error) { return optional(e.client.Get(ctx, "meta-data/ami-launch-index")) }
	return content{data, tags, launchIndex}, nil
}

func (e ec2) removal(ctx context.Context, tag string) *source.ReadOnlyError {
	ask := func(placeholder, path string) string {
		body, err := e.client.Get(ctx, "meta-data/"+path)
		return fact(placeholder, body, err)
	}
	id, region := ask("INSTANCE_ID", "instance-id"), ask("REGION", "placement/region")
	if tag != "" {
		return &source.ReadOnlyError{
			Reason: "only EC2's API can delete a tag",
			Command: quote.Shell("aws", "ec2", "delete-tags", "--region", region, "--resources", id, "--tags",
				"Key="+tag),
		}
	}
	return &source.ReadOnlyError{
		Reason: "only EC2's API can clear the user-data, all of it, and only while the instance is stopped",
		Command: quote.Shell("aws", "ec2", "modify-instance-attribute", "--region", region, "--instance-id", id,
			"--user-data", "Value="),
	}
}
