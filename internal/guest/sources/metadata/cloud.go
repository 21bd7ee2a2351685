package metadata

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/imds"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
)

// cloud is what sets one provider apart.
type cloud struct {
	name string
	// labels is the provider's word for an instance's named values, and is empty if it serves none. Their
	// names are tokenjoin, the join and token, with the separator between them.
	labels, separator string
	open              func(*imds.Client) service
}

func clouds() []cloud {
	return []cloud{
		{"azure", "tags", ".", func(c *imds.Client) service { return &azure{client: c} }},
		{"digitalocean", "", "", func(c *imds.Client) service { return digitalOcean{c} }},
		{"ec2", "tags", ".", func(c *imds.Client) service { return ec2{imds.NewEC2(c)} }},
		{"gce", "attributes", "-", func(c *imds.Client) service { return gce{c} }},
		{"hetzner", "", "", func(c *imds.Client) service { return hetzner{c} }},
		{"openstack", "properties", ".", func(c *imds.Client) service { return &openStack{client: c} }},
	}
}

func cloudNamed(name string) (cloud, bool) {
	for _, c := range clouds() {
		if c.name == name {
			return c, true
		}
	}
	return cloud{}, false
}

func cloudNames() string {
	var names []string
	for _, c := range clouds() {
		names = append(names, c.name)
	}
	return strings.Join(names, ", ")
}

// service is one provider's protocol.
type service interface {
	// fetch reads the user-data and the labels, or at least those that are wanted.
	fetch(ctx context.Context, wanted func(label string) bool) (content, error)
	// removal says how to remove a label from outside, or the user-data if label is empty.
	removal(ctx context.Context, label string) *source.ReadOnlyError
}

type content struct {
	userData []byte
	labels   map[string]string
	// launchIndex is nil if the provider has none. It may make a request.
	launchIndex func() ([]byte, error)
}

func (c content) labelNames() []string { return slices.Sorted(maps.Keys(c.labels)) }

const (
	ourPrefix = "tokenjoin"
	userData  = "user-data"
)

func (c cloud) configLabel() string { return ourPrefix + c.separator + "config" }

func (c cloud) labelKey(label string) string { return c.name + "/" + c.labels + "/" + label }

// userDataKey names one join's token in the user-data, which can hold those of several.
func (c cloud) userDataKey(name string) string {
	if name == config.DefaultJoin {
		return c.name + "/" + userData
	}
	return c.name + "/" + userData + "#" + name
}

// labelOf returns the label that a key names, if it names one.
func (c cloud) labelOf(key string) (string, bool) {
	if label, ok := strings.CutPrefix(key, c.labelKey("")); ok && c.labels != "" && label != "" {
		return label, true
	}
	return "", false
}

// optional makes nothing of a path that the service lacks.
func optional(body []byte, err error) ([]byte, error) {
	if errors.Is(err, imds.ErrNotFound) {
		return nil, nil
	}
	return body, err
}

// decode leaves out the JSON library's own error, which can quote the text.
func decode(body []byte, into any) error {
	if json.Unmarshal(body, into) != nil {
		return errStrange()
	}
	return nil
}

func errStrange() error {
	return fault.New(fault.Unreachable, "the reply is not in this provider's format").
		Next("check that the config names the right cloud and address")
}

// fact is one word of a command. If the service will not tell it, a placeholder is left for the user to fill in.
func fact(placeholder string, body []byte, err error) string {
	text := strings.TrimSpace(string(body))
	if err != nil || text == "" || len(text) > 512 || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' }) {
		return placeholder
	}
	return text
}
