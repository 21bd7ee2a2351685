package mint

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

// Errors that callers and tests tell apart.
var (
	ErrNoClient   = errors.New("the token needs a client to be for")
	ErrNoProjects = errors.New("is empty, and the client would not be restricted at all")
)

// LXDRequest is a trust token for one client.
type LXDRequest struct {
	// Name is the client's, and defaults to the instance's.
	Name string
	// Projects implies Restricted. With both nil, the client keeps the rights of an earlier mint, if there was one.
	Restricted *bool
	Projects   []string
	// Addresses take the place of those that the server lists.
	Addresses []string
	TTL       time.Duration
	// Replace first revokes what tokenjoin has made for the name.
	Replace bool
}

// CheckRights refuses an empty list of projects that would give the client all of them.
func (r LXDRequest) CheckRights() error {
	if r.Projects != nil && len(r.Projects) == 0 && r.Restricted == nil {
		return fault.New(fault.Usage, "%s %w", setting.Projects, ErrNoProjects).
			Next("name the projects, or give %[1]s=true for none or %[1]s=false for everything", setting.Restricted)
	}
	return nil
}

func (r LXDRequest) statesRights() bool { return r.Restricted != nil || r.Projects != nil }

// beginLXD checks a request, and puts it as the LXD operator takes it.
func (s *Service) beginLXD(r LXDRequest, d Delivery) (*job, lxd.MintRequest, error) {
	req := lxd.MintRequest{
		Name: r.Name, Restricted: r.Restricted != nil && *r.Restricted, Projects: r.Projects,
		Addresses: r.Addresses, TTL: r.TTL, Replace: r.Replace,
	}
	if d.Instance == "" && r.Name == "" {
		return nil, req, fault.New(fault.Usage, "%w", ErrNoClient).
			Next("give %s NAME or %s NAME", setting.Instance, setting.ClientName)
	} else if err := r.CheckRights(); err != nil {
		return nil, req, err
	}
	j, err := s.begin(LXD, d)
	if err != nil {
		return nil, req, err
	}
	req.Place = j.InstanceKey()
	return j, req, nil
}

// MintLXD gives a name's pending token, or none if the name has joined, or else a new one. What the request and the
// delivery leave unsaid of rights and key is taken from an earlier mint for the name or the instance.
func (s *Service) MintLXD(ctx context.Context, r LXDRequest, d Delivery) (Result, error) {
	j, req, err := s.beginLXD(r, d)
	if err != nil {
		return Result{}, err
	}
	defer j.close()
	reading, cancel := j.within(ctx, DefaultTimeout)
	defer cancel()
	req.Join = d.Join
	req, err = j.host.Inherit(reading, req, lxd.Stated{Rights: r.statesRights(), Key: d.Join+d.Key != ""})
	if err != nil {
		return Result{}, err
	}
	if j.Join = cmp.Or(req.Join, j.Join); req.Place != nil {
		j.Key = req.Place.Key
	}
	return j.run(ctx, req.TTL, func(ctx context.Context) (*operator.Minted, error) { return j.host.Mint(ctx, req) })
}
