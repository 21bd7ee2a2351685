package nomad

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/rest"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// ErrWrongToken means that the server made a one-time token for some other ACL token than the new one.
var ErrWrongToken = errors.New("the one-time token is not for the ACL token that was made for it")

// MintRequest is a one-time token for a new ACL token with Policies, or an introduction for Node.
type MintRequest struct {
	ticket.Request

	Policies []string
	Name     string
	TokenTTL time.Duration

	Node, Pool string
	Servers    []string
}

// Mint makes a ticket.
func (o *Operator) Mint(ctx context.Context, req MintRequest) (*ticket.Ticket, error) {
	if (len(req.Policies) > 0) == (req.Node != "") {
		return nil, fault.New(fault.Usage, "mint nomad makes one thing: an ACL token (--policy) or a client's introduction (--node)").
			Next("see `tokenjoin mint nomad --help`")
	}
	if req.TokenTTL < 0 || req.Node != "" && (req.Name != "" || req.TokenTTL != 0) || req.Node == "" && len(req.Servers) > 0 {
		return nil, fault.New(fault.Usage, "--name and a positive --token-ttl go with --policy, and --server with --node").
			Next("see `tokenjoin mint nomad --help`")
	}
	if err := req.Validate(); err != nil {
		return nil, err
	}
	t, err := req.Ticket(kind, defaultPort, o.api.client.Address, o.cas, o.log)
	if err != nil {
		return nil, err
	}
	if err := o.Ready(ctx); err != nil {
		return nil, err
	}
	t.Issued = cmp.Or(o.api.client.Seen().Time, time.Now())
	if req.Node != "" {
		err = o.introduction(ctx, req, t)
	} else {
		err = o.oneTime(ctx, req, t)
	}
	t.ServerName = cmp.Or(o.name, serverName(t.Realm))
	return t, err
}

func (o *Operator) introduction(ctx context.Context, req MintRequest, t *ticket.Ticket) error {
	c := cluster{Servers: req.Servers, TLS: len(t.CAs) > 0}
	if len(c.Servers) == 0 {
		if err := o.do(ctx, o.api, http.MethodGet, "/v1/status/peers", nil, &c.Servers); err != nil {
			return err
		}
	}
	var out struct{ JWT secret.Value }
	err := o.do(ctx, o.api, http.MethodPost, "/v1/acl/identity/client-introduction-token",
		object{"NodeName": req.Node, "NodePool": req.Pool, "TTL": req.TTL}, &out)
	if rest.Status(err) == http.StatusNotFound {
		return fault.New(fault.Refused, "this server has no client introduction tokens").Next("upgrade it to Nomad 1.11 or newer")
	} else if err != nil {
		return err
	}
	claims := readClaims(out.JWT.Reveal())
	t.Mode, t.Secret, t.Name, t.Realm, t.Expires = modeClient, out.JWT, req.Node, claims.region(), time.Unix(claims.Expiry, 0)
	if granted := time.Duration(claims.Expiry-claims.Issued) * time.Second; granted+time.Second < req.TTL {
		o.log.Warn("the ticket lasts only " + granted.String() + ", which is the servers' max_identity_ttl")
	}
	t.Extra, err = json.Marshal(c)
	return err
}

// oneTime makes a new ACL token and has that ask for the one-time token, since an exchange hands out the token
// of whoever asked.
func (o *Operator) oneTime(ctx context.Context, req MintRequest, t *ticket.Ticket) error {
	for _, policy := range req.Policies { // Nomad would take a mistyped one, and grant nothing
		err := o.do(ctx, o.api, http.MethodGet, "/v1/acl/policy/"+url.PathEscape(policy), nil, nil)
		if rest.Status(err) == http.StatusNotFound {
			return fault.New(fault.Usage, "there is no policy %q", policy).Next("create it with `nomad acl policy apply`, or correct --policy")
		} else if err != nil {
			return err
		}
	}
	var self struct {
		Member struct{ Tags struct{ Region string } }
	}
	if err := o.do(ctx, o.api, http.MethodGet, "/v1/agent/self", nil, &self); err != nil {
		return err
	}
	t.Mode, t.Name, t.Realm = modeOneTime, req.Name, cmp.Or(o.api.region, self.Member.Tags.Region)

	var token aclToken
	request := object{"Name": "tokenjoin " + cmp.Or(req.Name, "machine"), "Type": "client", "Policies": req.Policies}
	if req.TokenTTL > 0 {
		request["ExpirationTTL"] = req.TokenTTL.String()
	}
	// Sent once: a second would make a second token.
	err := o.api.do(ctx, http.MethodPost, "/v1/acl/token", request, &token)
	if fault.IsTemporary(err) {
		return err
	} else if err != nil {
		return o.patiently(ctx, func() error { return err })
	}
	var out struct {
		OneTimeToken struct {
			OneTimeSecretID secret.Value
			AccessorID      string
			ExpiresAt       time.Time
		}
	}
	err = o.do(ctx, o.as(token.SecretID), http.MethodPost, "/v1/acl/token/onetime", nil, &out)
	if err == nil && (out.OneTimeToken.AccessorID != token.AccessorID || token.Type == management) {
		err = fault.New(fault.Refused, "%w", ErrWrongToken).Next("check for a proxy that puts a token of its own on requests")
	}
	if err != nil {
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		if left := o.do(cleanup, o.api, http.MethodDelete, "/v1/acl/token/"+token.AccessorID, nil, nil); left != nil {
			o.log.Warn("an unused ACL token is left; remove it with `nomad acl token delete " + token.AccessorID + "`")
		}
		return err
	}
	t.Secret, t.Expires = out.OneTimeToken.OneTimeSecretID, out.OneTimeToken.ExpiresAt
	if ends := token.ExpirationTime; ends != nil && ends.Before(t.Expires) {
		t.Expires = *ends
	}
	return nil
}
