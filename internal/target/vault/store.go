package vault

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/bootstrap"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/rest"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Store keeps a bootstrap secret in the field `token` of a secret in KV version 2, whose check-and-set lets
// machines agree on it.
type Store struct {
	*Operator
	Path string

	full string
}

const (
	tokenField  = "token"
	sparesField = "tokenjoin_spares"
)

func (s *Store) String() string { return "vault:" + trim(s.Path) }

// Load implements [bootstrap.Store].
func (s *Store) Load(ctx context.Context) (bootstrap.Held, error) {
	held, _, _, err := s.load(ctx)
	return held, err
}

func (s *Store) locate(ctx context.Context) error {
	if s.full != "" {
		return nil
	}
	if err := s.ready(ctx); err != nil {
		return err
	}
	full, versioned, err := s.kvPath(ctx, s.Path)
	if err == nil && !versioned {
		return fault.New(fault.Refused, "%s is not in a version 2 KV mount that this token may use", s.Path).
			Next("check VAULT_TOKEN, and that it may read, create and update that path")
	}
	s.full = full
	return err
}

func (s *Store) load(ctx context.Context) (held bootstrap.Held, data map[string]any, version int, err error) {
	if err := s.locate(ctx); err != nil {
		return held, nil, 0, err
	}
	r, err := s.do(ctx, s.api, http.MethodGet, s.full, nil)
	if rest.Says(err, "deletion_time") {
		return held, nil, 0, fault.New(fault.Refused, "the secret at %s was deleted, and may still be the cluster's", s.Path).
			Next("bring it back with `vault kv undelete`, or remove it for good with `vault kv metadata delete`")
	} else if rest.Status(err) == http.StatusNotFound {
		return held, map[string]any{}, 0, nil
	} else if err != nil {
		return held, nil, 0, err
	}
	var stored struct {
		Data struct {
			Token  secret.Value   `json:"token"`
			Spares []secret.Value `json:"tokenjoin_spares"`
		}
		Metadata struct{ Version int }
	}
	if json.Unmarshal(r.Data, &stored) != nil {
		return held, nil, 0, fault.New(fault.Usage, "the field %q of %s is not text", tokenField, s.Path).Next("choose another path")
	}
	return bootstrap.Held{Secret: stored.Data.Token, Spares: stored.Data.Spares}, fields(r.Data), stored.Metadata.Version, nil
}

// Update implements [bootstrap.Store]. The secret's other fields stay.
func (s *Store) Update(ctx context.Context, change func(*bootstrap.Held)) error {
	for {
		held, data, version, err := s.load(ctx)
		if err != nil {
			return err
		}
		after := bootstrap.Held{Secret: held.Secret, Spares: slices.Clone(held.Spares)}
		if change(&after); after.Equal(held) {
			return nil
		}
		var spares []string
		for _, spare := range after.Spares {
			spares = append(spares, spare.Reveal())
		}
		if data[tokenField], data[sparesField] = after.Secret.Reveal(), spares; spares == nil {
			delete(data, sparesField)
		}
		_, err = s.do(ctx, s.api, http.MethodPost, s.full, map[string]any{"data": data, "options": map[string]int{"cas": version}})
		if !rest.Says(err, "did not match the current version") {
			return err
		}
	}
}
