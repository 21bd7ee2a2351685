package lxd

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/canonical/lxd/shared/api"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

const (
	// draws is how many connections are made in search of the server that knows a token. Behind a cluster's virtual
	// address each may reach another member.
	draws = 16
	// straggle is how long the other addresses get to answer once one has said "unknown". A host lists
	// addresses that no guest can reach, and a spent token should not wait for those.
	straggle = 2 * time.Second

	// detour is how long the token's own addresses get when one that the user gave has answered. Behind NAT
	// they never will.
	detour = 400 * time.Millisecond

	mintAnother = "mint another on the host, with `tokenjoin mint lxd` or `lxc config trust add --name NAME`"
)

// offer sends the token to one server at a time until one knows it. It moves on only after a clear "no".
//
// The members of a cluster share a certificate, but only the process that issued a TLS session can resume it. That is
// how two servers are told from one.
func (l *link) offer(ctx context.Context, t *lxdapi.Token) error {
	if issuer := l.issuer(ctx, t); issuer != nil {
		// Only the token takes the detour. The address that the user chose is the one to keep.
		defer func(chosen *server) { issuer.Hangup(); l.server = chosen }(l.server)
		l.server = issuer
	}
	var refusal error
	var asked []*server // one for each address
	for next := l.server; next != nil; next = l.nextAddress(ctx) {
		if same, err := l.resumeAny(ctx, next.Address, asked); err != nil {
			return err
		} else if same != nil {
			asked = append(asked, same)
			continue
		}
		l.server, asked = next, append(asked, next)
		if refusal = l.send(ctx, t); !errors.Is(refusal, lxdapi.ErrUnknownToken) {
			return refusal
		}
	}
	// A server that resumes no session cannot be shown to be more than one.
	asked = slices.DeleteFunc(asked, func(s *server) bool { return s.Seen().Ticket == nil })
	for draw := len(asked); len(asked) > 0 && draw < draws; draw++ {
		last := &asked[draw%len(asked)]
		next, err := l.redial(ctx, (*last).Address, *last)
		if err != nil {
			return err
		} else if next.Seen().Resumed {
			next.Hangup()
			continue
		}
		l.server, *last = next, next
		if refusal = l.send(ctx, t); !errors.Is(refusal, lxdapi.ErrUnknownToken) {
			return refusal
		}
	}
	if !l.expired(t) {
		refusal = fmt.Errorf("%w; %w", refusal, target.ErrTokenLost)
	}
	return l.unknown(refusal)
}

// expired goes by the token's own deadline, if it has one, and by the server's clock.
func (l *link) expired(t *lxdapi.Token) bool {
	return t.Fields.ExpiresAt.Unix() > 0 && !l.now().Before(t.Fields.ExpiresAt)
}

// nextAddress returns another of the link's addresses that answers soon, or nil.
func (l *link) nextAddress(ctx context.Context) *server {
	ctx, cancel := context.WithTimeout(ctx, straggle)
	defer cancel()
	next, _ := l.race.Next(ctx)
	return next
}

// resumeAny returns a connection to an address if that has reached one of the given servers, and otherwise nil.
func (l *link) resumeAny(ctx context.Context, address string, servers []*server) (*server, error) {
	for _, earlier := range servers {
		next, err := l.redial(ctx, address, earlier)
		if err != nil {
			return nil, err
		}
		if next.Hangup(); next.Seen().Resumed {
			return next, nil
		}
	}
	return nil, nil
}

// redial makes a new connection to an address, and offers to resume the session of an earlier one.
func (l *link) redial(ctx context.Context, address string, earlier *server) (*server, error) {
	trust := l.trust
	trust.Resume = earlier.Seen().Ticket
	race := pinned.NewRace(l.network, []string{address}, trust, describe)
	l.redials = append(l.redials, race)
	return race.Next(ctx)
}

// issuer returns the cluster member that minted the token, if the address in use may lead to another and the
// token's own addresses can be reached. Any other member of an LXD 5.0 cluster cancels the token and then fails.
func (l *link) issuer(ctx context.Context, t *lxdapi.Token) *server {
	own := pinned.Addresses(lxdapi.DefaultPort, t.Addresses)
	if !l.legacy() || slices.Contains(own, l.Address) {
		return nil
	}
	trust := l.trust
	trust.Resume = l.Seen().Ticket
	race := pinned.NewRace(l.network, own, trust, describe)
	ctx, cancel := context.WithTimeout(ctx, detour)
	defer cancel()
	issuer, err := race.Next(ctx)
	race.Close()
	if err != nil || issuer.Seen().Resumed {
		return nil
	}
	return issuer
}

func (l *link) unknown(err error) error {
	if silent := l.race.Silent(); silent > 0 {
		return fault.New(fault.Refused, "%w (%d of its addresses did not answer)", err, silent).
			Next("%s; or, if the cluster member that minted it is down, run again when it is back", mintAnother)
	}
	return err
}

// send makes the one request that can spend the token.
func (l *link) send(ctx context.Context, t *lxdapi.Token) error {
	text, err := t.Wire(l.Address)
	if err != nil {
		return err
	}
	path, request := "/1.0/certificates", any(api.CertificatesPost{Type: api.CertificateTypeClient, TrustToken: text})
	if t.Identity() {
		path, request = "/1.0/auth/identities/tls", api.IdentitiesTLSPost{TrustToken: text}
	} else if l.legacy() {
		//nolint:staticcheck // Password is all that LXD 5.0 takes.
		request = api.CertificatesPost{Type: api.CertificateTypeClient, Password: text}
	}
	if err := lxdapi.Query(ctx, padded{l.Client}, http.MethodPost, path, request, nil); err != nil {
		return l.verdict(t, err)
	}
	return nil
}

// verdict classifies the answer to a token. Some clear refusals come as a 500, which would otherwise be waited out.
func (l *link) verdict(t *lxdapi.Token, err error) error {
	switch code, cause := lxdapi.Status(err), lxdapi.Cause(err); {
	case code == http.StatusForbidden && cause == nil && l.expired(t): // Incus 7 says only "not authorized"
		return fault.New(fault.Refused, "%w", lxdapi.ErrExpiredToken).Next(mintAnother)
	case lxdapi.NameTaken(err):
		return fault.New(fault.Refused, "%w: %q", lxdapi.ErrNameTaken, t.Fields.ClientName).
			Next("on the host, run `tokenjoin revoke lxd NAME` or choose another name; then mint again")
	case errors.Is(cause, lxdapi.ErrExpiredToken), errors.Is(cause, lxdapi.ErrUnknownToken):
		return fault.New(fault.Refused, "%w", cause).Next(mintAnother)
	case errors.Is(cause, lxdapi.ErrWrongMember):
		return fault.New(fault.Refused, "%s: %w", l.Address, cause).
			Next("mint another, and give --address an address of the very member that mints it")
	case code == 0, code >= http.StatusInternalServerError && code != http.StatusNotImplemented:
		return l.failure(err)
	default:
		refusal := api.NewStatusError(code, secret.Scrub(err.Error()))
		return fault.New(fault.Refused, "%s refused the token: %w", l.Address, refusal).Next(mintAnother)
	}
}
