// Package metadata finds tokens and config in a cloud's metadata service: in the user-data, and in the tags or
// whatever else the provider calls an instance's named values.
package metadata

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/imds"
	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

const kind = "metadata"

// How long a service has to give all its answers, when something else is waiting and when nothing is.
const (
	moment   = 2 * time.Second
	patience = 20 * time.Second
)

// Settings is the config's top-level `metadata` section.
type Settings struct {
	// Cloud takes the place of what DMI says, and has that service waited for. It can be "none".
	Cloud   string `json:"cloud,omitempty"   yaml:"cloud"`
	Address string `json:"address,omitempty" yaml:"address"`
}

// Validate implements [config.Options].
func (s *Settings) Validate() error {
	if _, ok := cloudNamed(s.Cloud); !ok && s.Cloud != "" && s.Cloud != "none" {
		return fmt.Errorf("cloud must be one of %s, none", cloudNames())
	}
	if _, err := imds.Bases("", s.Address); err != nil {
		return fmt.Errorf("address %w", err)
	}
	return nil
}

// Source is the metadata services. A key is CLOUD/user-data, with #NAME for a named join, or CLOUD/LABELS/LABEL.
type Source struct {
	fs *disk.FS
	// held outlasts a failure, so that a service that falters between two tries does not take its token back.
	held   map[string]*holding
	failed map[string]error
}

// New returns a source that reads DMI from fs.
func New(fs *disk.FS) *Source {
	return &Source{fs: fs, held: map[string]*holding{}, failed: map[string]error{}}
}

// NewSettings implements [source.Source].
func (*Source) NewSettings() config.Options { return &Settings{} }

func cloudOf(key string) (cloud, bool) {
	name, _, _ := strings.Cut(key, "/")
	return cloudNamed(name)
}

// Declare tells the engine what the source can do.
func (s *Source) Declare() source.Source {
	return source.Source{
		Kind: kind, CheckKey: s.CheckKey, Read: s.Read, Erase: s.Erase,
		Ask: s.Ask, NewSettings: s.NewSettings, Places: s.Places,
	}
}

// CheckKey implements [source.Source].
func (*Source) CheckKey(key string) error {
	c, ok := cloudOf(key)
	if !ok {
		return errors.New("metadata must be one of " + cloudNames())
	}
	if _, isLabel := c.labelOf(key); isLabel || key == c.name || key == c.name+"/"+userData {
		return nil
	}
	forms := c.name + " or " + c.name + "/" + userData
	if c.labels != "" {
		forms += " or " + c.labelKey("KEY")
	}
	return errors.New("metadata must be " + forms)
}

// Places implements [source.Source]: a cloud's name stands for the join's usual places there.
func (s *Source) Places(key, name string) []string {
	c, _ := cloudOf(key)
	if _, isLabel := c.labelOf(key); isLabel {
		return []string{key}
	}
	keys := []string{c.userDataKey(name)}
	if h := s.held[c.name]; h != nil && key == c.name {
		for _, o := range h.found.Offers {
			if o.Join == name && o.Key != keys[0] {
				keys = append(keys, o.Key)
			}
		}
	}
	return keys
}

// Ask implements [source.Source].
func (s *Source) Ask(ctx context.Context, q source.Query) (source.Reply, error) {
	settings, _ := q.Settings.(*Settings)
	here := settings.Cloud
	if here == "" {
		here = detect(s.fs)
	}
	var reply source.Reply
	var searched []string
	for _, c := range clouds() {
		required := c.name == settings.Cloud
		named := slices.ContainsFunc(q.Keys, func(key string) bool { of, _ := cloudOf(key); return of.name == c.name })
		if c.name != here && !named {
			continue
		}
		limit := patience
		if !required && (q.Hurried || q.Optional && !named) {
			limit = moment
		}
		// A boot that went on while DHCP or the service is still getting ready would never join.
		offline := !q.Hurried && machine.Offline()
		err := s.ask(ctx, c, settings.Address, limit, q.Keys)
		required = required || offline || !q.Hurried && errors.Is(err, imds.ErrBusy)
		h := s.held[c.name]
		switch {
		case h == nil && required, errors.As(err, new(contentError)):
			return source.Reply{}, err
		case h == nil:
			reply.Partial, reply.Ignored = true, append(reply.Ignored, err.Error())
			if !named {
				q.Log.Warn("going on without " + err.Error())
			}
		default:
			searched = append(searched, "the metadata of "+c.name)
			reply.Offers = append(reply.Offers, h.found.Offers...)
			reply.Configs = append(reply.Configs, h.found.Configs...)
			reply.Ignored = append(reply.Ignored, h.found.Ignored...)
		}
	}
	reply.Searched = strings.Join(searched, " or ")
	return reply, nil
}

func (s *Source) ask(ctx context.Context, c cloud, address string, limit time.Duration, keys []string) error {
	bases, err := imds.Bases(c.name, address)
	if err != nil {
		return err
	}
	// Half of the run's time is kept for the tokens that other sources have.
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	service := c.open(imds.New(patience, bases...))
	got, err := service.fetch(ctx, func(label string) bool {
		return config.Resembles(label) || slices.Contains(keys, c.labelKey(label))
	})
	var h *holding
	if err == nil {
		h, err = hold(c, service, got)
	}
	if errors.As(err, new(contentError)) {
		return err
	} else if err != nil {
		// A try that the deadline cut short knows less than the one before it.
		if s.failed[c.name] == nil || ctx.Err() == nil {
			s.failed[c.name] = err
		}
		return fmt.Errorf("the metadata of %s: %w", c.name, s.failed[c.name])
	}
	s.held[c.name] = h
	return nil
}

// contentError is a mistake in what the user put there, which is not passed over as a failing service is.
type contentError struct{ error }

func (e contentError) Unwrap() error { return e.error }

// holder returns what the service that a key belongs to has answered, or why it has not.
func (s *Source) holder(key string) (*holding, error) {
	c, _ := cloudOf(key)
	if h := s.held[c.name]; h != nil {
		return h, nil
	}
	if err := s.failed[c.name]; err != nil {
		return nil, err
	}
	return nil,
		fault.New(fault.Local, "that service was not asked, since neither DMI nor the config on this machine names it").
			Next("set `metadata: {cloud: %s}` in %s/config.yaml", c.name, config.Dir)
}

// Read implements [source.Source].
func (s *Source) Read(ctx context.Context, key string) (secret.Value, error) {
	h, err := s.holder(key)
	if err != nil {
		return secret.Value{}, err
	}
	if o := h.at(key); o != nil {
		return o.Text, o.Err
	}
	label, isLabel := h.labelOf(key)
	value, known := h.labels[label]
	if !isLabel || known {
		return secret.New(value), nil
	}
	// Config in the user-data can name a label that was not known to be wanted.
	got, err := h.service.fetch(ctx, func(name string) bool { return name == label })
	return secret.New(got.labels[label]), err
}

// Erase implements [source.Source]. No metadata service lets its guest write.
func (s *Source) Erase(ctx context.Context, e source.Erasure) error {
	h, err := s.holder(e.Key)
	if err != nil {
		return &source.ReadOnlyError{Reason: "only the provider's API can remove it"}
	}
	ctx, cancel := context.WithTimeout(ctx, moment)
	defer cancel()
	if text, err := s.Read(ctx, e.Key); err == nil && !e.Spent(text.Reveal()) {
		return nil
	}
	label, _ := h.labelOf(e.Key)
	return h.service.removal(ctx, label)
}
