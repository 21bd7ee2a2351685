package lxd

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/canonical/lxd/shared/api"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/instancekey"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Beside its token's key, a join has one in which the host says where it is, and one in which the guest says that it
// has left.

// withToken returns the keys to set for a token. What the others say was meant for the join's earlier client. During
// a rotation that client is still at work, and goes on being told where the server is.
func withToken(config map[string]string, key string, text secret.Value) map[string]string {
	change := map[string]string{key: text.Reveal()}
	token, err := lxdapi.DecodeToken(text)
	if err != nil {
		return change
	}
	change[digestKey(key)] = secretDigest(text.Reveal())
	for _, side := range []string{instancekey.ServerKey(key), instancekey.LeftKey(key)} {
		if config[side] != "" {
			change[side] = ""
		}
	}
	if token.NewKey && config[instancekey.ServerKey(key)] != "" {
		change[instancekey.ServerKey(key)] = serverJSON(
			instancekey.Server{Fingerprint: token.Fingerprint, Addresses: token.Addresses})
	}
	return change
}

// announcedIn returns what an instance has been told for a record. That is empty if it cannot be read.
func (r *record) announcedIn(inst *api.Instance) (server instancekey.Server) {
	if json.Unmarshal([]byte(inst.Config[instancekey.ServerKey(r.Owner.Key)]), &server) != nil {
		return instancekey.Server{}
	}
	return server
}

// tellProjects has a guest that watches its keys choose its remote's project again. inst may be nil.
func (s *session) tellProjects(ctx context.Context, r *record, inst *api.Instance, projects []string) {
	if inst == nil || len(projects) == 0 {
		return
	}
	server, place := r.announcedIn(inst), Place{inst.Project, inst.Name, instancekey.ServerKey(r.Owner.Key)}
	server.Projects = projects
	if err := s.setKey(ctx, place, serverJSON(server)); err != nil {
		s.log.Warn(r.Name + " hears of its new rights only at its timer's next run: " + err.Error())
		return
	}
	inst.Config[place.Key] = serverJSON(server)
}

// sideKeys lists those of a record in its instance, which may be nil. A later join in the same key has its own.
func (r *record) sideKeys(inst *api.Instance) (found []tokenLocation) {
	add := func(key string) {
		found = append(found, tokenLocation{Place: Place{inst.Project, inst.Name, key}, side: inst.Config[key]})
	}
	if inst != nil && inst.Config[instancekey.ServerKey(r.Owner.Key)] != "" {
		add(instancekey.ServerKey(r.Owner.Key))
	}
	if r.markedIn(inst) {
		add(digestKey(r.Owner.Key))
	}
	if r.leftFrom(inst) {
		add(instancekey.LeftKey(r.Owner.Key))
	}
	return found
}

func (k tokenLocation) unsetting() string {
	return "unset " + k.Key + " of " + label(k.Project, k.Instance)
}

// unsetHeld removes a key while it holds what it was seen to.
func (o *Operator) unsetHeld(ctx context.Context, k tokenLocation) error {
	return o.unsetWhile(ctx, k.Place, k.heldIn)
}

func (k tokenLocation) heldIn(config map[string]string) bool {
	if k.side != "" {
		return config[k.Key] == k.side
	}
	return tokenIn(config, k.Key) == k.token
}

// unsetTokens removes a record's dead tokens from its instance.
func (s *session) unsetTokens(ctx context.Context, r *record) error {
	_, err := s.unsetTokensIn(ctx, r)
	return err
}

func (s *session) unsetTokensIn(ctx context.Context, r *record) (*api.Instance, error) {
	if r.Owner == nil {
		return nil, nil
	}
	inst, err := s.findOwner(ctx, r.Owner)
	if err != nil || inst == nil {
		return nil, err
	}
	return inst, s.unsetKey(ctx, Place{inst.Project, inst.Name, r.Owner.Key}, r.minted)
}

// unsetAll removes the dead tokens and the side keys of a record that has no client any more.
func (s *session) unsetAll(ctx context.Context, r *record) error {
	inst, err := s.unsetTokensIn(ctx, r)
	for _, k := range r.sideKeys(inst) {
		err = cmp.Or(err, s.unsetHeld(ctx, k))
	}
	return err
}

// setKey sets a key that holds no token, and reads it back.
func (o *Operator) setKey(ctx context.Context, p Place, value string) error {
	var failure error
	for try := range editTries {
		inst, err := o.mustFind(ctx, p)
		if err != nil || inst.Config[p.Key] == value {
			return err
		}
		var again bool
		if again, failure = o.edit(ctx, inst, map[string]string{p.Key: value}, try); !again {
			break
		}
	}
	return fmt.Errorf("cannot set %s: %w", &keyDestination{o, p}, cmp.Or(failure, errKeptChanging()))
}
