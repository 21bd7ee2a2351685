package vault

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator/bootstrap"
)

// Store keeps a bootstrap secret in the field `token` of a secret in KV version 2, whose check-and-set lets
// machines agree on it.
type Store struct {
	*Operator
	Path string

	full string
	// last lets a write go out with no read before it, while an old server's answer is only in memory.
	last *version
}

// version is the secret as it was read. The zero number is one that does not exist.
type version struct {
	number int
	fields map[string]any
	held   bootstrap.Held
}

const (
	tokenField  = "token"
	sparesField = "tokenjoin_spares"
)

func (s *Store) String() string { return "vault:" + hashi.Trim(s.Path) }

// Load implements [bootstrap.Store].
func (s *Store) Load(ctx context.Context) (bootstrap.Held, error) {
	if err := s.load(ctx); err != nil {
		return bootstrap.Held{}, err
	}
	return s.last.held, nil
}

// Lock implements [bootstrap.Store]. Check-and-set needs none.
func (*Store) Lock(context.Context) (func(), error) { return func() {}, nil }

func (s *Store) locate(ctx context.Context) error {
	if s.full != "" {
		return nil
	}
	if err := s.ready(ctx); err != nil {
		return err
	}
	full, kvVersion, err := s.kvPath(ctx, s.Path)
	if err == nil && kvVersion != 2 {
		return fault.New(fault.Refused, "%s is not in a version 2 KV mount that this token may use", s.Path).
			Next("check %s, and that it may read, create and update that path", hashi.Vault.TokenVariable)
	}
	s.full = full
	return err
}

func (s *Store) load(ctx context.Context) error {
	if err := s.locate(ctx); err != nil {
		return err
	}
	r, err := s.conn.Call(ctx, http.MethodGet, s.full, nil)
	switch {
	case errors.Is(err, hashi.ErrDeleted):
		return fault.New(fault.Refused, "the secret at %s was deleted, and may still be the cluster's", s.Path).
			Next("bring it back with `vault kv undelete`, or remove it for good with `vault kv metadata delete`")
	case errors.Is(err, hashi.ErrNotFound):
		s.last = &version{fields: map[string]any{}}
		return nil
	case err != nil:
		return err
	}
	var stored struct {
		Data     map[string]json.RawMessage
		Metadata struct {
			Version      int
			DeletionTime string `json:"deletion_time"`
		}
	}
	var held bootstrap.Held
	decode := func(field string, into any) bool {
		return stored.Data[field] == nil || json.Unmarshal(stored.Data[field], into) == nil
	}
	if json.Unmarshal(r.Data, &stored) != nil ||
		!decode(tokenField, &held.Secret) || !decode(sparesField, &held.Spares) {
		return fault.New(fault.Usage, "the field %q of %s is not text", tokenField, s.Path).Next("choose another path")
	}
	if when := stored.Metadata.DeletionTime; when != "" {
		return fault.New(fault.Refused, "Vault will delete the secret at %s on %s", s.Path, when).
			Next("turn off delete_version_after there and write the secret again, or choose another mount")
	}
	s.last = &version{stored.Metadata.Version, hashi.Fields(r.Data), held}
	return nil
}

// Update implements [bootstrap.Store]. The secret's other fields stay, and so do its older versions.
func (s *Store) Update(ctx context.Context, change func(*bootstrap.Held)) error {
	for fresh := false; ; fresh = true {
		if s.last != nil {
			if after, differs := s.last.held.With(change); differs {
				if err := s.write(ctx, after); !errors.Is(err, hashi.ErrConflict) {
					return err
				}
			} else if fresh {
				return nil
			}
		}
		if err := s.load(ctx); err != nil {
			return err
		}
	}
}

func (s *Store) write(ctx context.Context, held bootstrap.Held) error {
	data, number := maps.Clone(s.last.fields), s.last.number
	s.last = nil
	data[tokenField] = held.Secret.Reveal()
	delete(data, sparesField)
	if len(held.Spares) > 0 {
		var spares []string
		for _, spare := range held.Spares {
			spares = append(spares, spare.Reveal())
		}
		data[sparesField] = spares
	}
	_, err := s.conn.Call(ctx, http.MethodPost, s.full, object{"data": data, "options": object{"cas": number}})
	return err
}
