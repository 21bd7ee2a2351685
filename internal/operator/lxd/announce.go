package lxd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/instancekey"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// AnnounceRequest says which guests are told where the server is.
type AnnounceRequest struct {
	// Names are those of clients, or of their instances. With none, all are told.
	Names []string
	// Addresses become each join's own. With nil a join keeps those that it has, and with an empty list it goes back
	// to the server's.
	Addresses []string
	DryRun    bool
}

// Announcement is what one join was told. Its JSON form is part of what `tokenjoin announce` prints.
type Announcement struct {
	Name     string         `json:"name"`
	State    operator.State `json:"state"`
	Instance string         `json:"instance,omitempty"`
	instancekey.Server
	Outcome Outcome `json:"outcome"`
	// Reason says why the machine was not told, and what to do about that.
	Reason string `json:"reason,omitempty"`
}

// Outcome is what an announcement has done for one join, or in a dry run would do.
type Outcome string

// The outcomes.
const (
	Told        Outcome = "told"        // its instance's key was set
	Replaced    Outcome = "replaced"    // its pending token was replaced
	Unchanged   Outcome = "unchanged"   // its key or its token was right already
	Unreachable Outcome = "unreachable" // it has no instance
	Failed      Outcome = "failed"
)

// telling is how a join is told. named says that the operator has asked after this very join.
type telling struct{ dryRun, named bool }

// Announce sends the server's present certificate and addresses to the guests that have joined, and replaces the
// pending tokens that name others. It is safe to repeat. A failure with one join does not keep it from the others:
// the first comes beside all that was done.
func (o *Operator) Announce(ctx context.Context, req AnnounceRequest) ([]Announcement, error) {
	if err := pinned.CheckFlags(req.Addresses); err != nil {
		return nil, err
	}
	s, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	records, v, err := s.surveyAll(ctx)
	if err != nil {
		return nil, err
	}
	chosen := map[*record]bool{}
	for _, name := range req.Names {
		found := v.called(records, name)
		if !slices.ContainsFunc(found, v.live) {
			return nil, fault.New(fault.Usage, "%q: %w that can be told", name, operator.ErrUnknownMachine).
				Next("see %s", v.tokenjoin("list", "lxd"))
		}
		for _, r := range found {
			chosen[r] = true
		}
	}
	done := []Announcement{}
	var failure error
	for _, r := range records {
		if len(req.Names) > 0 && !chosen[r] || !v.live(r) {
			continue
		}
		addresses := r.Addresses
		if req.Addresses != nil {
			addresses = pinned.Addresses(lxdapi.DefaultPort, req.Addresses)
		}
		a, err := s.announce(ctx, v, r, addresses, telling{req.DryRun, chosen[r]})
		if errors.Is(err, errConflict) {
			err = fault.New(fault.Unreachable, "%w", err).Next("run again")
		}
		if err != nil {
			a.Outcome, a.Reason = Failed, err.Error()
			failure = cmp.Or(failure, fmt.Errorf("%s: %w", r.Name, err))
		}
		done = append(done, a)
	}
	return done, failure
}

// live reports whether a join has a certificate, or a token that is good or can be replaced.
func (v *survey) live(r *record) bool {
	j := v.judge(r)
	return j.trusted && j.State != operator.Left || j.State == operator.Pending && r.Operation != ""
}

// announce tells one join. own are the addresses that it is to have in the place of the server's.
func (s *session) announce(ctx context.Context, v *survey, r *record, own []string, how telling) (Announcement, error) {
	j, member := v.judge(r), r.Member
	if v.members[member] == nil { // down, or no longer in the cluster
		member = s.server.Environment.ServerName
	}
	a := Announcement{Name: r.Name, State: j.State, Instance: j.Instance, Outcome: Unchanged}
	if a.Fingerprint, a.Addresses = s.server.Environment.CertificateFingerprint, own; len(own) == 0 {
		if a.Addresses = v.members[member].Environment.Addresses; len(a.Addresses) == 0 {
			return a, s.notListening()
		}
	}
	readdressed := !slices.Equal(own, r.Addresses)
	stale := j.State == operator.Pending && (j.trouble == spoilt || j.trouble == lost || readdressed)
	key, whole, value := "", a.Server, serverJSON(a.Server)
	switch {
	case v.orphaned(r):
		a.Outcome, a.Reason = Unreachable, j.Reason
		return a, nil
	case j.inst == nil && stale:
		a.Outcome = Unreachable
		a.Reason = "its pending token is out of date, and it has no instance; make another with " +
			v.mintCommand(r, append([]string{"--update"}, addressFlags(own)...)...)
		return a, nil
	case j.inst == nil && j.trusted:
		a.Outcome = Unreachable
		a.Reason = fmt.Sprintf("it has no instance; in the machine's config, set `addresses: [%s]` and "+
			"`lxd: {fingerprint: %q}`", quoteAll(a.Addresses), a.Fingerprint)
		if !how.named {
			a.Reason += ", then note that with " +
				v.tokenjoin(append([]string{"announce", "lxd", r.Name}, addressFlags(own)...)...)
			return a, nil
		}
	case stale:
		a.Outcome = Replaced
	case j.trusted:
		whole.Projects = r.announcedIn(j.inst).Projects
		if serverKey := instancekey.ServerKey(r.Owner.Key); j.inst.Config[serverKey] != serverJSON(whole) {
			a.Outcome, key = Told, serverKey
		}
	}
	switch {
	case how.dryRun:
		return a, nil
	case stale:
		next := *r
		next.Addresses = own
		return a, s.reissue(ctx, v.trust, r, &next, j.inst)
	case key != "":
		if err := s.setKey(ctx, Place{j.inst.Project, j.inst.Name, key}, serverJSON(whole)); err != nil {
			return a, err
		}
	}
	if !j.trusted || !readdressed && member == r.Member && r.Told != nil && serverJSON(*r.Told) == value {
		return a, nil
	}
	return a, s.updateRecord(ctx, r, func(r *record) {
		if r.Addresses, r.Told = own, &a.Server; j.State != operator.Pending {
			r.Member = member
		}
		if r.Rotation != nil {
			r.Rotation.Told = r.Told
		}
	})
}

func serverJSON(server instancekey.Server) string {
	data, _ := json.Marshal(server) // cannot fail for these types
	return string(data)
}

func addressFlags(addresses []string) (flags []string) {
	for _, address := range addresses {
		flags = append(flags, "--address", address)
	}
	return flags
}

// quoteAll keeps YAML from reading an IPv6 address as a list.
func quoteAll(addresses []string) string { return `"` + strings.Join(addresses, `", "`) + `"` }
