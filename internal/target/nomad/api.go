package nomad

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/rest"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Errors that callers and tests tell apart.
var (
	ErrNoLeader = errors.New("the cluster has no leader")
	ErrNoACLs   = errors.New("ACLs are not enabled in this cluster")
)

const awaitLeader = "bring a majority of the servers up, then run again"

// api is one server, as seen with one token.
type api struct {
	client *pinned.Client
	token  secret.Value
	region string
}

// do classifies what any request can meet. The rest keeps its [rest.StatusError], as a refusal.
func (a api) do(ctx context.Context, method, path string, in, out any) error {
	c := rest.Client{Client: a.client, Secrets: map[string]secret.Value{"X-Nomad-Token": a.token}}
	err := c.Do(ctx, method, rest.WithQuery(path, "region", a.region), in, out)
	switch code := rest.Status(err); {
	case code == 0:
		return err
	case rest.Says(err, "no cluster leader"):
		return fault.New(fault.Unreachable, "%s: %w", a.client.Address, ErrNoLeader).Next(awaitLeader)
	case rest.Says(err, "ACL support disabled"):
		return fault.New(fault.Refused, "%s: %w", a.client.Address, ErrNoACLs).Next("set acl.enabled on the servers, and bootstrap the ACL system")
	case rest.Says(err, "no path to region"):
		return fault.New(fault.Usage, "%s knows no region %q", a.client.Address, a.region).Next("use a server of that region, or correct its name")
	// An answer that was forwarded from the leader can have lost its code on the way.
	case code >= http.StatusInternalServerError && !denied(err) && !rest.Says(err, "bootstrap already done", "should be running version"):
		return pinned.Failure(a.client.Address, err)
	}
	return fault.New(fault.Refused, "%s: %w", a.client.Address, err)
}

func denied(err error) bool {
	return rest.Status(err) == http.StatusForbidden || rest.Says(err, "permission denied", "ACL token not found", "ACL token expired")
}

// probe needs no token, and passes only on a server that knows its leader. Without "stale", one that knows none
// would keep silent for seconds.
func probe(ctx context.Context, c *pinned.Client) error {
	var leader string
	err := api{client: c}.do(ctx, http.MethodGet, "/v1/status/leader?stale", nil, &leader)
	switch {
	case err == nil && leader == "", errors.Is(err, ErrNoLeader):
		return &pinned.UnfitError{Err: ErrNoLeader, Hint: awaitLeader}
	case err != nil && strings.Contains(err.Error(), "certificate required"):
		return &pinned.UnfitError{Err: err, Hint: "the servers want a client certificate: supply one, or turn off verify_https_client"}
	}
	return err
}

// aclToken is the part of an ACL token that is read.
type aclToken struct {
	AccessorID     string
	SecretID       secret.Value
	Name, Type     string
	Policies       []string
	ExpirationTime *time.Time
}

const management = "management"
