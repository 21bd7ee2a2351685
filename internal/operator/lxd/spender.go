package lxd

import (
	"slices"
	"strings"

	"github.com/canonical/lxd/shared/api"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
)

// A copy of an instance gets its keys, and so its pending token. A guest of an earlier release spends that, and so
// does one with no network device to tell it from the original. The server does not say who spent a token.

// madeOn returns the name of the machine on which tokenjoin made a certificate, or "" for any other certificate.
func madeOn(c api.Certificate) string {
	cert, err := lxdapi.ParseCertificate(c.Certificate)
	if err != nil || !slices.Contains(cert.Subject.Organization, "tokenjoin") {
		return ""
	}
	host, _, _ := strings.Cut(strings.TrimPrefix(cert.Subject.CommonName, "tokenjoin@"), ".")
	return host
}

// idle reports whether an instance has not run since it got the record's token.
func (r *record) idle(inst *api.Instance) bool {
	return neverStarted(inst) || r.Owner.Stopped && !inst.LastUsedAt.After(r.Minted)
}

// stranger reports whether host is a name that the record's instance has never had.
func (r *record) stranger(inst *api.Instance, host string) bool {
	return host != "" && host != inst.Name && host != r.Owner.Instance && !r.wasCalled(host)
}

// mayBeCopied reports whether it is worth asking which machine the record's client is. inst may be nil.
func (r *record) mayBeCopied(inst *api.Instance, client api.Certificate) bool {
	return r.Kept == "" && r.heldBy(inst) && (r.idle(inst) || r.stranger(inst, madeOn(client)))
}

// spender returns the copy that has spent the token which the original still holds. With none, doubt says that the
// original seems not to have spent it either.
func (v *survey) spender(r *record, original *api.Instance, c api.Certificate) (_ *api.Instance, doubt bool) {
	host := madeOn(c)
	// A guest that may edit its instance erases the token that it has spent.
	erases := func(inst *api.Instance) bool {
		return host != "" && (!c.Restricted || slices.Contains(c.Projects, inst.Project))
	}
	newer := func(inst *api.Instance) bool {
		return inst != original && inst.CreatedAt.After(r.Minted) &&
			inst.Config["volatile.base_image"] == original.Config["volatile.base_image"]
	}
	ran := func(inst *api.Instance) bool { return inst.LastUsedAt.After(r.Minted) }
	holders := v.bySetting[[2]string{r.Owner.Key, original.Config[r.Owner.Key]}]
	if r.stranger(original, host) {
		for _, inst := range v.byName[host] {
			if newer(inst) && ran(inst) && (erases(inst) || slices.Contains(holders, inst)) {
				return inst, false
			}
		}
	}
	if !r.idle(original) {
		return nil, false
	}
	if i := slices.IndexFunc(holders, ran); i >= 0 {
		return holders[i], false
	} else if !erases(original) {
		return nil, false
	}
	var found *api.Instance
	for i := range v.instances {
		inst := &v.instances[i]
		if newer(inst) && inst.Config[r.Owner.Key] == "" && (found == nil || ran(inst) && !ran(found)) {
			found = inst
		}
	}
	return found, found == nil
}
