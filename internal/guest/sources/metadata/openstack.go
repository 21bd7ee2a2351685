package metadata

import (
	"context"
	"encoding/json"

	"github.com/tokenjoin/tokenjoin/internal/guest/imds"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/quote"
)

type openStack struct {
	client *imds.Client
	uuid   string
}

func (o *openStack) fetch(ctx context.Context, _ func(string) bool) (content, error) {
	body, err := o.client.Get(ctx, "/openstack/latest/meta_data.json", nil)
	if err != nil {
		return content{}, err
	}
	var server struct {
		UUID        string            `json:"uuid"`
		Properties  map[string]string `json:"meta"`
		LaunchIndex json.RawMessage   `json:"launch_index"`
	}
	if err := decode(body, &server); err != nil {
		return content{}, err
	}
	o.uuid = server.UUID
	data, err := optional(o.client.Get(ctx, "/openstack/latest/user_data", nil))
	return content{data, server.Properties, func() ([]byte, error) { return server.LaunchIndex, nil }}, err
}

func (o *openStack) removal(_ context.Context, property string) *source.ReadOnlyError {
	if property == "" {
		return &source.ReadOnlyError{Reason: "OpenStack keeps the user-data until the server is rebuilt or deleted"}
	}
	return &source.ReadOnlyError{
		Reason: "only OpenStack's API can unset a property",
		Command: quote.Shell("openstack", "server", "unset", "--property", property,
			fact("SERVER", []byte(o.uuid), nil)),
	}
}
