package lxd

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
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
	// raw is sent back in place of the typed fields, which may be fewer than the server's.
	raw map[string]json.RawMessage
}

func readInstance(ctx context.Context, c *pinned.Client, project, name string) (*instance, error) {
	inst := &instance{path: instancePath(project, name, "")}
	resp, etag, err := exchange(ctx, c, http.MethodGet, inst.path, nil, "")
	if err != nil {
		return nil, err
	}
	err = errors.Join(resp.MetadataAsStruct(&inst.Instance), resp.MetadataAsStruct(&inst.raw))
	inst.etag, inst.Project = etag, project
	return inst, err
}

// unset writes the instance back without key. The ETag makes that fail if anything has changed since it was read.
func (inst *instance) unset(ctx context.Context, c *pinned.Client, key string) (err error) {
	rest := maps.Clone(inst.Config)
	delete(rest, key)
	if inst.raw["config"], err = json.Marshal(rest); err != nil {
		return err
	}
	resp, _, err := exchange(ctx, c, http.MethodPut, inst.path, inst.raw, inst.etag)
	if err != nil || resp.Operation == "" {
		return err
	}
	operation, err := url.Parse(resp.Operation)
	if err != nil {
		return err
	}
	// A client that may edit but not watch is told no here. The next reading shows the outcome either way.
	resp, _, err = exchange(ctx, c, http.MethodGet, operation.Path+"/wait?timeout=30&project="+url.QueryEscape(inst.Project), nil, "")
	if err != nil {
		return errors.New(err.Error())
	}
	if done, err := resp.MetadataAsOperation(); err == nil && done.Err != "" {
		return errors.New(done.Err)
	}
	return nil
}

func instancePath(project, name, part string) string {
	return "/1.0/instances/" + url.PathEscape(name) + part + "?project=" + url.QueryEscape(project)
}
