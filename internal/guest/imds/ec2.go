package imds

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// EC2 speaks IMDSv2, and never falls back to IMDSv1. It is for one goroutine.
type EC2 struct {
	client  *Client
	session secret.Value
}

// NewEC2 returns a client that opens a session when it first needs one.
func NewEC2(client *Client) *EC2 { return &EC2{client: client} }

// Get returns what is at a path under /latest/, such as "meta-data/instance-id". The error wraps
// [ErrNotFound] only if the service has opened a session and lacks that path.
func (e *EC2) Get(ctx context.Context, path string) ([]byte, error) {
	if !e.session.Empty() {
		if body, err := e.get(ctx, path); !errors.Is(err, errUnauthorized) {
			return body, err
		}
	}
	if err := e.open(ctx); err != nil {
		return nil, err
	}
	return e.get(ctx, path)
}

func (e *EC2) get(ctx context.Context, path string) ([]byte, error) {
	return e.client.Get(ctx, "/latest/"+path, http.Header{"X-Aws-Ec2-Metadata-Token": {e.session.Reveal()}})
}

func (e *EC2) open(ctx context.Context) error {
	header := http.Header{"X-Aws-Ec2-Metadata-Token-Ttl-Seconds": {"300"}}
	body, err := e.client.do(ctx, http.MethodPut, "/latest/api/token", header)
	if errors.Is(err, ErrBusy) {
		return err
	} else if err != nil {
		return fault.New(fault.Unreachable, "no IMDSv2 session: %s", err.Error()).
			Next("check that the instance's metadata options have http-endpoint enabled " +
				"and, for a container, a hop limit of 2")
	}
	e.session = secret.New(strings.TrimSpace(string(body)))
	return nil
}
