// Package lxd finds tokens and config in an instance's user.* keys, through the guest socket of LXD or Incus.
package lxd

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/instancekey"
	"github.com/tokenjoin/tokenjoin/internal/join"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Source is the guest socket.
type Source struct {
	sockets   []string
	transport *http.Transport
	// userData are the keys with user-data that the last search saw.
	userData []string
}

// New returns a source that uses the first of sockets that exists.
func New(sockets ...string) *Source {
	s := &Source{sockets: sockets}
	s.transport = &http.Transport{DialContext: s.dial, DisableCompression: true}
	return s
}

// Kind implements [join.Source].
func (*Source) Kind() string { return "lxd" }

// CheckKey implements [join.Source].
func (*Source) CheckKey(key string) error {
	if name, ok := strings.CutPrefix(key, "user."); !ok || name == "" || strings.Contains(name, "/") {
		return errors.New("lxd must be an instance key that starts with `user.`")
	}
	return nil
}

// Search implements [join.Source].
func (s *Source) Search(ctx context.Context) (join.Findings, error) {
	keys, err := s.keys(ctx)
	if errors.Is(err, errAbsent) {
		return join.Findings{}, nil
	} else if err != nil {
		return join.Findings{}, err
	}
	self, err := s.instance(ctx)
	if err != nil {
		return join.Findings{}, err
	}
	found := join.Findings{Searched: "the instance key user.tokenjoin.[NAME.]token", Instance: self.ID}
	s.userData = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !isUserData(key) })
	for _, key := range keys {
		if name, ok := instancekey.Join(key); ok {
			text, err := s.Read(ctx, key)
			found.Offers = append(found.Offers, join.Offer{Join: name, Key: key, Text: text, Err: err})
		} else if key == instancekey.Config {
			data, err := s.get(ctx, "/1.0/config/"+key, config.MaxSize)
			if err != nil && !errors.Is(err, errTooLarge) { // the config reader refuses that, by name
				return join.Findings{}, err
			}
			found.Configs = append(found.Configs, config.Document{Origin: key, Data: data})
		} else if config.Resembles(strings.TrimPrefix(key, "user.")) {
			found.Ignored = append(found.Ignored, "the instance key "+key+
				": tokens go in user.tokenjoin.token or user.tokenjoin.NAME.token, and config in "+instancekey.Config)
		}
	}
	found.Ignored = append(found.Ignored, s.undelivered(ctx)...)
	return found, nil
}

func (s *Source) keys(ctx context.Context) ([]string, error) {
	data, err := s.get(ctx, "/1.0/config", pinned.MaxReply)
	if err != nil {
		return nil, err
	}
	var keys []string
	if json.Unmarshal(data, &keys) != nil {
		return nil, fault.New(fault.Usage, "%s is not a guest socket of LXD or Incus", s.path()).Next("check --lxd-socket")
	}
	for i, path := range keys {
		keys[i] = strings.TrimPrefix(path, "/1.0/config/")
	}
	slices.Sort(keys)
	return keys, nil
}

// instance reads the lines that the daemon puts first. What follows them is the user's own user.meta-data.
func (s *Source) instance(ctx context.Context) (join.Instance, error) {
	data, err := s.get(ctx, "/1.0/meta-data", pinned.MaxReply)
	first := func(field string) string {
		for line := range strings.Lines(string(data)) {
			if value, ok := strings.CutPrefix(line, field+": "); ok {
				return strings.TrimSpace(value)
			}
		}
		return ""
	}
	return join.Instance{
		ID:    first("instance-id"),
		Name:  first("local-hostname"),
		Incus: strings.Contains(s.path(), "/incus/"),
	}, err
}

// Read implements [join.Source].
func (s *Source) Read(ctx context.Context, key string) (secret.Value, error) {
	data, err := s.get(ctx, "/1.0/config/"+key, join.MaxToken)
	switch {
	case errors.Is(err, errAbsent):
		err = nil
	case errors.Is(err, errTooLarge):
		return secret.Value{}, join.TooLarge()
	}
	return secret.New(string(data)), err
}

// Erase implements [join.Source]. The guest socket is read-only, so only a join to the host itself can do it.
func (s *Source) Erase(ctx context.Context, e join.Erasure) error {
	self, err := s.instance(ctx)
	if errors.Is(err, errAbsent) {
		return fault.New(fault.Local, "%w", err).Next("run again as root, inside the instance")
	} else if err != nil {
		return err
	}
	if isUserData(e.Key) {
		return s.keepUserData(ctx, self, e)
	}
	text, err := s.Read(ctx, e.Key)
	if fault.IsTemporary(err) {
		return err
	} else if !e.Spent(text.Reveal()) {
		return nil
	}
	if host, ok := e.Session.(join.Unsetter); ok {
		return host.UnsetInstanceKey(ctx, self, e)
	}
	return self.ReadOnly("only the host can unset an instance key", e.Key, "")
}
