package lxd

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/canonical/lxd/shared/api"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Errors that callers and tests tell apart.
var (
	ErrUnknownToken = errors.New("the server does not know the token: it is spent, was cancelled, or was lost when the server restarted")
	ErrWrongMember  = errors.New("this cluster member did not mint the token, and has cancelled it, as LXD 5.0 does")
	ErrExpired      = errors.New("the token has expired")
)

const (
	// draws is how often a token is offered before "unknown" is believed. Behind a cluster's virtual address
	// each connection may reach another member, and only one of them knows the token.
	draws = 16
	// straggle is how long the other addresses get to answer once one has said "unknown". A host lists
	// addresses that no guest can reach, and a spent token should not wait for those.
	straggle = 2 * time.Second

	// detour is how long the token's own addresses get when one that the user gave has answered. Behind NAT
	// they never will.
	detour = 400 * time.Millisecond

	mintAnother = "mint another on the host, with `tokenjoin mint lxd` or `lxc config trust add --name NAME`"
)

// offer sends the token to one member at a time until one knows it. It moves on only after a clear "no".
func (l *link) offer(ctx context.Context, t *lxdapi.Token) error {
	if issuer := l.issuer(ctx, t); issuer != nil {
		// Only the token takes the detour. The address that the user chose is the one to keep.
		defer func(chosen *server) { issuer.Hangup(); l.server = chosen }(l.server)
		l.server = issuer
	}
	members := []*server{l.server}
	racing := true
	for sent := 1; ; sent++ {
		err := l.send(ctx, t)
		if !errors.Is(err, ErrUnknownToken) {
			return err
		}
		if racing {
			wait, cancel := context.WithTimeout(ctx, straggle)
			next, _ := l.race.Next(wait)
			cancel()
			if racing = next != nil; racing {
				l.server, members = next, append(members, next)
				continue
			}
		}
		if sent >= draws {
			return l.unknown(err)
		}
		l.server = members[sent%len(members)]
		l.Hangup()
	}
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
		request = api.CertificatesPost{Type: api.CertificateTypeClient, Password: text} //nolint:staticcheck // All that LXD 5.0 takes.
	}
	if err := lxdapi.Query(ctx, padded{l.Client}, http.MethodPost, path, request, nil); err != nil {
		return l.verdict(err)
	}
	return nil
}

// verdict classifies the answer to a token. The text has to be read: both "expired" and, for an identity,
// "unknown" come as a 500, which would otherwise be waited out.
func (l *link) verdict(err error) error {
	code, text := lxdapi.Status(err), strings.ToLower(err.Error())
	switch {
	case code == 0:
		return l.failure(err)
	case strings.Contains(text, "token has expired"):
		return fault.New(fault.Refused, "%w", ErrExpired).Next(mintAnother)
	case strings.Contains(text, "no matching certificate add operation"),
		strings.Contains(text, "matching pending identity") && (strings.Contains(text, "not found") || strings.Contains(text, "no pending")):
		return fault.New(fault.Refused, "%w", ErrUnknownToken).Next(mintAnother)
	case strings.Contains(text, "bad certificate add operation data"):
		return fault.New(fault.Refused, "%s: %w", l.Address, ErrWrongMember).
			Next("mint another, and give --address an address of the very member that mints it")
	case code >= http.StatusInternalServerError && code != http.StatusNotImplemented:
		return l.failure(err)
	}
	return fault.New(fault.Refused, "%s refused the token: %w", l.Address, api.NewStatusError(code, secret.Scrub(err.Error()))).Next(mintAnother)
}
