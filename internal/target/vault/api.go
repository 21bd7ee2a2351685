package vault

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/rest"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Errors that callers and tests tell apart.
var (
	ErrSealed    = errors.New("the Vault server is sealed")
	ErrStandby   = errors.New("the Vault server is a standby that cannot pass requests on")
	ErrNamespace = errors.New("wrong namespace")
	ErrTooLarge  = errors.New("the secret is too large")
)

// api is one server, as seen with one token.
type api struct {
	client    *pinned.Client
	token     secret.Value
	namespace string
	// wrapFor asks for the reply to be wrapped.
	wrapFor time.Duration
	// bodiless is for requests whose answer is empty.
	bodiless bool
}

// reply is the envelope of every answer.
type reply struct {
	Data     json.RawMessage `json:"data"`
	LeaseID  string          `json:"lease_id"`
	Warnings []string        `json:"warnings"`
	Auth     *struct {
		ClientToken   string   `json:"client_token"`
		Accessor      string   `json:"accessor"`
		Policies      []string `json:"policies"`
		LeaseDuration int      `json:"lease_duration"`
		Uses          int      `json:"num_uses"`
	} `json:"auth"`
	WrapInfo *struct {
		Token        secret.Value `json:"token"`
		TTL          int          `json:"ttl"`
		CreationPath string       `json:"creation_path"`
	} `json:"wrap_info"`
}

func trim(path string) string { return strings.Trim(path, "/") }

// do classifies what any request can meet. The rest keeps its [rest.StatusError], as a refusal.
func (a api) do(ctx context.Context, method, path string, in any) (*reply, error) {
	c := rest.Client{
		Client:  a.client,
		Secrets: map[string]secret.Value{"X-Vault-Token": a.token},
		Headers: map[string]string{"X-Vault-Namespace": a.namespace, "X-Vault-Request": "true"},
	}
	if a.wrapFor > 0 {
		c.Headers["X-Vault-Wrap-TTL"] = a.wrapFor.String()
	}
	r := new(reply)
	var out any
	if !a.bodiless {
		out = r
	}
	err := c.Do(ctx, method, (&url.URL{Path: "/v1/" + trim(path)}).EscapedPath(), in, out)
	unwrapErrors(err)
	switch code := rest.Status(err); {
	case errors.Is(err, pinned.ErrTooLarge):
		return nil, fault.New(fault.Refused, "%s: %w: over %d MiB", trim(path), ErrTooLarge, a.client.MaxReply>>20).
			Next("split it into smaller secrets")
	case code == 0:
		return r, err
	case a.namespace != "" && code < http.StatusInternalServerError && rest.Says(err, "namespace", "no handler for route"):
		return nil, fault.New(fault.Refused, "%w, or wrong path: %s in %q: %w", ErrNamespace, trim(path), a.namespace, err).
			Next("check the namespace; only Vault Enterprise has any")
	// 412 is a standby that has yet to catch up.
	case code >= http.StatusInternalServerError, code == http.StatusPreconditionFailed:
		return nil, pinned.Failure(a.client.Address, err)
	}
	return nil, fault.New(fault.Refused, "%s: %w", trim(path), err)
}

// unwrapErrors leaves a refusal with Vault's own words, without the JSON around them.
func unwrapErrors(err error) {
	var body struct{ Errors []string }
	if e, ok := errors.AsType[*rest.StatusError](err); ok && json.Unmarshal([]byte(e.Body), &body) == nil && len(body.Errors) > 0 {
		e.Body = strings.Join(body.Errors, "; ")
	}
}

// within sets the limit on a reply until the result is called.
func (a api) within(limit int) (restore func()) {
	usual := a.client.MaxReply
	a.client.MaxReply = limit
	return func() { a.client.MaxReply = usual }
}

// healthPath answers 200 whatever the server's state.
const healthPath = "/v1/sys/health?standbyok=true&perfstandbyok=true&sealedcode=200&uninitcode=200&haunhealthycode=200"

// checkNamespace catches the free edition, which would ignore the namespace and serve its root.
func (a api) checkNamespace(ctx context.Context) error {
	if a.namespace == "" || a.namespace == "root" {
		return nil
	}
	var health struct{ Enterprise *bool }
	if err := (rest.Client{Client: a.client}).Do(ctx, http.MethodGet, healthPath, nil, &health); rest.Status(err) != 0 {
		return pinned.Failure(a.client.Address, err)
	} else if err != nil || health.Enterprise == nil || *health.Enterprise {
		return err
	}
	return fault.New(fault.Refused, "%w: %s has no %q, as it is not Vault Enterprise", ErrNamespace, a.client.Address, a.namespace).
		Next("leave the namespace out, or check the address")
}

// probe needs no token, and passes only on a server that will serve a request itself or forward it.
func probe(ctx context.Context, c *pinned.Client) error {
	var health struct{ Initialized, Sealed, Standby bool }
	if err := (rest.Client{Client: c}).Do(ctx, http.MethodGet, healthPath, nil, &health); err != nil {
		return err
	}
	if health.Sealed || !health.Initialized {
		return &pinned.UnfitError{Err: ErrSealed, Hint: "unseal it with `vault operator unseal`, then run again"}
	}
	if health.Standby {
		if _, err := (api{client: c}).do(ctx, http.MethodGet, mountsPath, nil); fault.IsTemporary(err) {
			return &pinned.UnfitError{Err: ErrStandby, Hint: "give the active server's address with --address, or wait until there is one"}
		}
	}
	return nil
}
