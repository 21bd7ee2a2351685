package lxd

import (
	"crypto/x509"
	"slices"
	"strings"

	"github.com/canonical/lxd/shared/api"
)

// A copy of an instance gets its keys, and so its pending token. A guest of an earlier release spends that, and so
// does one with no network device to tell it from the original. The server does not say who spent a token.

// madeOn returns the name of the machine on which tokenjoin made a certificate, or "" for any other certificate.
func madeOn(cert *x509.Certificate) string {
	if !slices.Contains(cert.Subject.Organization, "tokenjoin") {
		return ""
	}
	host, _, _ := strings.Cut(strings.TrimPrefix(cert.Subject.CommonName, "tokenjoin@"), ".")
	return host
}

// spender returns the copy that has spent the token which the original still holds. With none, doubt says that the
// original seems not to have spent it either. host is where the client's certificate was made.
func (v *survey) spender(r *record, original *api.Instance, c api.Certificate, host string) (_ *api.Instance, doubt bool) {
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
	if host != original.Name && host != r.Owner.Instance && !r.wasCalled(host) {
		for _, inst := range v.byName[host] {
			if newer(inst) && ran(inst) && (erases(inst) || slices.Contains(holders, inst)) {
				return inst, false
			}
		}
	}
	if idle := neverStarted(original) || r.Owner.Stopped && !ran(original); !idle {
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
