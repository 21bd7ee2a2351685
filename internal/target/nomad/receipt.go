package nomad

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/rest"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// ErrCancelled means that the operator ended a ticket before the machine could say that it had the token.
var ErrCancelled = errors.New("the ticket was cancelled before this machine had confirmed it")

// Nomad cannot be asked about a one-time token, so each has a variable, which only the first of the machine and
// a cancel can change. They have a namespace of their own because a rule that names a namespace outranks a
// wildcard: one for "default" would take rights away from the machine's token.
const (
	namespace     = "tokenjoin"
	ticketsPrefix = "tickets/"
	policyPrefix  = "tokenjoin-ticket-"
)

// ticketID names a ticket's variable and policy.
type ticketID string

func (id ticketID) variable() string { return ticketsPrefix + string(id) }
func (id ticketID) policy() string   { return policyPrefix + string(id) }
func (id ticketID) path() string     { return "/v1/var/" + id.variable() + "?namespace=" + namespace }
func (id ticketID) valid() bool      { return secret.New(string(id)).IsUUID() }

// receipt is where a machine confirms its token. Its JSON form is part of the ticket and state formats.
type receipt struct {
	ID ticketID `json:"id"`
	// Index is the variable's, as the mint left it.
	Index uint64 `json:"index"`
}

// variable is a ticket's. Its items are stored in users' clusters.
type variable struct {
	Path                     string
	CreateIndex, ModifyIndex uint64
	Items                    items
}

type items struct {
	State   operator.State `json:"state"`
	Name    string         `json:"name,omitempty"`
	Expires time.Time      `json:"expires,omitzero"`
}

// swap writes the variable if it is still at that index, which is 0 for one that does not exist.
func (a api) swap(ctx context.Context, r receipt, to items, out any) error {
	return a.do(ctx, http.MethodPut, r.ID.path()+"&cas="+strconv.FormatUint(r.Index, 10), object{"Items": to}, out)
}

func conflict(err error) bool { return rest.Status(err) == http.StatusConflict }

// Complete implements [join.Completer]. The receipt is written once the token is in the journal and before any
// file is, so a token that a sweep may still delete is never put to use.
func (s *session) Complete(ctx context.Context, answer *journal.Grant) (bool, error) {
	m, err := decodeMembership(answer)
	if err != nil || m.Receipt == nil {
		return false, err
	}
	if err := s.connect(ctx, m); err != nil {
		return false, err
	}
	if err := confirm(ctx, api{s.finder.Client, secret.New(m.Token), m.Region}, *m.Receipt); err != nil {
		return false, err
	}
	m.Receipt = nil
	answer.Data, err = json.Marshal(m)
	return true, err
}

func confirm(ctx context.Context, a api, r receipt) error {
	cancelled := fault.New(fault.Refused, "%w", ErrCancelled).Next(mintAnother)
	err := a.swap(ctx, r, items{State: operator.Joined}, nil)
	if conflict(err) { // perhaps with an earlier try of ours
		var now variable
		if err = a.do(ctx, http.MethodGet, r.ID.path(), nil, &now); err == nil && now.Items.State != operator.Joined {
			return cancelled
		}
	}
	if err == nil || fault.IsTemporary(err) {
		return err
	}
	var self aclToken
	switch again := a.do(ctx, http.MethodGet, "/v1/acl/token/self", nil, &self); {
	case denied(again), missing(again):
		return cancelled
	case again != nil:
		return again
	case !slices.Contains(self.Policies, r.ID.policy()):
		return nil // a sweep has seen the receipt, and cleared it away
	case missing(err):
		return nil // someone has deleted the variable, and without one a sweep leaves the token alone
	}
	// A policy takes a moment to reach a region that is not the authoritative one.
	return fault.New(fault.Unreachable, "cannot confirm the token: %w", err).Next("check that the policy %s exists, then run again", r.ID.policy())
}
