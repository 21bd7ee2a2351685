package consul

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/rest"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Errors that callers and tests tell apart.
var (
	ErrNoLeader   = errors.New("the cluster has no leader")
	ErrNoACLs     = errors.New("ACLs are not enabled in this cluster")
	ErrDatacenter = errors.New("wrong datacenter")
	// errRolledBack means that a transaction's conditions did not hold.
	errRolledBack = errors.New("the transaction was rolled back")
)

const (
	tokenHeader = "X-Consul-Token"
	awaitLeader = "bring a majority of the servers up, then run again"
)

// api is one server, as seen with one token.
type api struct {
	rest.Client
	datacenter string
}

func newAPI(c *pinned.Client, token secret.Value, datacenter string) api {
	return api{rest.Client{Client: c, Secrets: map[string]secret.Value{tokenHeader: token}}, datacenter}
}

// do classifies what any request can meet. The rest keeps its [rest.StatusError], as a refusal.
func (a api) do(ctx context.Context, method, path string, in, out any) error {
	err := a.Do(ctx, method, rest.WithQuery(path, "dc", a.datacenter), in, out)
	switch code := rest.Status(err); {
	case code == 0:
		return err
	case rest.Says(err, "no cluster leader"):
		return a.noLeader()
	case rest.Says(err, "ACL support disabled"):
		return fault.New(fault.Refused, "%s: %w", a.Address, ErrNoACLs).
			Next("set acl.enabled and acl.default_policy = \"deny\" on the servers, and bootstrap the ACL system")
	case rest.Says(err, "no path to datacenter"):
		return fault.New(fault.Usage, "%w: %s knows no datacenter %q", ErrDatacenter, a.Address, a.datacenter).
			Next("use a server of that datacenter, or correct its name")
	case code >= http.StatusInternalServerError && !objection(err), rest.Says(err, "legacy mode", "must be bootstrapped"):
		return pinned.Failure(a.Address, err)
	}
	return fault.New(fault.Refused, "%s: %w", a.Address, err)
}

// objection picks out the answers of 500 that Consul gives to a request which it will never accept.
func objection(err error) bool {
	return rest.Says(err, "invalid", "expiration", "already", "JWT", "claim", "signature", "error parsing token") &&
		!rest.Says(err, "fetching keys") // it is the JWT's issuer that is down
}

func (a api) noLeader() error {
	return fault.New(fault.Unreachable, "%s: %w", a.Address, ErrNoLeader).Next(awaitLeader)
}

// probe needs no token, and passes only on a server that knows its leader.
func probe(ctx context.Context, c *pinned.Client) error {
	var leader string
	err := newAPI(c, secret.Value{}, "").do(ctx, http.MethodGet, "/v1/status/leader", nil, &leader)
	if err == nil && leader == "" || errors.Is(err, ErrNoLeader) {
		return &pinned.UnfitError{Err: ErrNoLeader, Hint: awaitLeader}
	}
	return err
}

// unknownToken reports whether the ACL token has expired, was deleted, or never was.
func unknownToken(err error) bool { return rest.Says(err, "ACL not found") }

// doubt makes "ACL not found" temporary if a consistent read does find our token. A server that has just started
// or been elected checks tokens against a log that it has not finished applying.
func (a api) doubt(ctx context.Context, err error) error {
	if !unknownToken(err) {
		return err
	}
	if again := a.self(ctx); again != nil {
		return again
	}
	return fault.New(fault.Unreachable, "%s is still catching up with the cluster", a.Address).Next("run again")
}

// self passes if the cluster knows our token. It is also the request that says so when ACLs are off.
func (a api) self(ctx context.Context) error {
	return a.do(ctx, http.MethodGet, "/v1/acl/token/self?consistent", nil, nil)
}

// kv is a key-value entry, or with Verb one step of a transaction.
type kv struct {
	Verb        string `json:",omitempty"`
	Key         string
	Value       []byte `json:",omitempty"`
	Index       uint64 `json:",omitempty"`
	CreateIndex uint64 `json:",omitempty"`
	ModifyIndex uint64 `json:",omitempty"`
}

// txn runs steps atomically, and returns the entries that they read, by key.
func (a api) txn(ctx context.Context, steps ...kv) (map[string]kv, error) {
	type op struct{ KV kv }
	ops := make([]op, len(steps))
	for i, step := range steps {
		ops[i].KV = step
	}
	var out struct{ Results []op }
	// A transaction that only reads is served by the leader without a check that it still leads, unless told.
	err := a.doubt(ctx, a.do(ctx, http.MethodPut, "/v1/txn?consistent", ops, &out))
	if rest.Status(err) == http.StatusConflict && !rest.Says(err, "permission denied") {
		return nil, errRolledBack
	}
	entries := map[string]kv{}
	for _, result := range out.Results {
		entries[result.KV.Key] = result.KV
	}
	return entries, err
}

// list returns the entries under a prefix.
func (a api) list(ctx context.Context, prefix string) ([]kv, error) {
	var entries []kv
	err := a.do(ctx, http.MethodGet, "/v1/kv/"+prefix+"?recurse&consistent", nil, &entries)
	if rest.Status(err) == http.StatusNotFound {
		return nil, nil
	}
	return entries, err
}

// aclToken is the part of an ACL token that is read or written.
type aclToken struct {
	AccessorID     string         `json:",omitempty"`
	SecretID       string         `json:",omitempty"`
	Description    string         `json:",omitempty"`
	Policies       []policyLink   `json:",omitempty"`
	NodeIdentities []nodeIdentity `json:",omitempty"`
	ExpirationTTL  string         `json:",omitempty"`
	ExpirationTime time.Time      `json:",omitzero"`
	AuthMethod     string         `json:",omitempty"`
}

type policyLink struct{ Name string }

type nodeIdentity struct{ NodeName, Datacenter string }
