package lxd

import (
	"context"
	"net/http"
	"net/url"

	"github.com/canonical/lxd/shared/api"

	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// instance is one reading of an instance.
type instance struct {
	api.Instance
	path string
	etag string
}

func readInstance(ctx context.Context, c *pinned.Client, project, name string) (*instance, error) {
	inst := &instance{path: instancePath(project, name, "")}
	resp, etag, err := exchange(ctx, c, http.MethodGet, inst.path, nil, "")
	if err != nil {
		return nil, err
	}
	err = resp.MetadataAsStruct(&inst.Instance)
	inst.etag, inst.Project = etag, project
	return inst, err
}

// set changes one key, and with "" unsets it. The ETag makes that fail if any other has changed since the reading.
func (inst *instance) set(ctx context.Context, c *pinned.Client, key, value string) error {
	// A server keeps every field that a PATCH leaves out, except for the description.
	change := map[string]any{"description": inst.Description, "config": map[string]string{key: value}}
	_, _, err := exchange(ctx, c, http.MethodPatch, inst.path, change, inst.etag)
	return err
}

func instancePath(project, name, part string) string {
	return "/1.0/instances/" + url.PathEscape(name) + part + "?project=" + url.QueryEscape(project)
}
