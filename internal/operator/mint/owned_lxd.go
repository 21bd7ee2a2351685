package mint

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/instancekey"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

// Errors that callers and tests tell apart.
var (
	ErrNeedsInstance = errors.New("an owned LXD join needs an instance")
	ErrNotOurs       = errors.New("that tokenjoin did not make")
	ErrOtherJoin     = errors.New("with other rights than these or for no instance")
	ErrWasRestricted = errors.New("would get everything, but was restricted before")
)

// OwnedClient is the record of an owned LXD join.
type OwnedClient struct {
	Owned
	ClientNotes
}

// ClientNotes is the part of that record which follows the server. Its JSON form is stored in Terraform states.
type ClientNotes struct {
	// Fingerprint is the certificate as last seen. It proves the client to be this join's if the ledger is lost.
	Fingerprint string `json:"fingerprint,omitempty"`
	// Told is the server as the guest knows it.
	Told *instancekey.Server `json:"told,omitempty"`
	// Rotating is set while the guest has yet to spend a token that an update has given it.
	Rotating bool `json:"rotating,omitempty"`
}

// CreateLXD makes an owned join for an instance. It carries on from tokenjoin's own work for the same instance and
// rights, such as that of a run which was killed, and from nobody else's. A failure is undone: if that fails too, the
// join comes back beside the error, for the caller to revoke later.
func (s *Service) CreateLXD(ctx context.Context, r LXDRequest, d Delivery) (*OwnedClient, error) {
	if d.Instance == "" {
		return nil, fault.New(fault.Usage, "%w", ErrNeedsInstance).Next("set %s", setting.Instance)
	}
	r.Name = cmp.Or(r.Name, d.Instance)
	j, req, err := s.beginLXD(r, d)
	if err != nil {
		return nil, err
	}
	defer j.close()
	own := &OwnedClient{Owned: Owned{To: j.To, ID: r.Name}}
	err = j.create(ctx, &own.Owned, r.TTL, func(ctx context.Context) (*operator.Minted, error) {
		return j.mintOwned(ctx, &own.Owned, req, r.statesRights())
	})
	if err != nil && j.undo(ctx, func(ctx context.Context) error { return revokeLXD(ctx, j.host, *own) }) {
		return nil, err
	} else if err == nil && (j.Wait || j.minted.Token.Empty()) {
		own.noteClient(ctx, j)
	}
	return own, err
}

// noteClient notes the certificate of a guest that has just joined. If it cannot, the next check does.
func (own *OwnedClient) noteClient(ctx context.Context, j *job) {
	ctx, cancel := operator.Cleanup(ctx)
	defer cancel()
	if _, err := own.inspect(ctx, j.host); err != nil {
		j.Log.Info("cannot read the new certificate: " + err.Error())
	}
}

func (j *job) mintOwned(
	ctx context.Context, own *Owned, req lxd.MintRequest, statesRights bool,
) (*operator.Minted, error) {
	before, err := j.ownStatus(ctx, req.Name)
	if err != nil {
		return nil, err
	}
	// The client of another instance makes way if that has been renamed, and otherwise the mint refuses.
	if (before.State == operator.Joined || before.State == operator.Pending) && !own.differs(before.InstanceCreated) {
		if alike, err := j.host.MintedLike(ctx, req); err != nil {
			return nil, err
		} else if !alike {
			return nil, nameInUse("tokenjoin has already minted for %q, %w", req.Name, ErrOtherJoin)
		}
	} else if kept, err := j.host.Inherit(ctx, req, lxd.Stated{Rights: statesRights}); err != nil {
		return nil, err
	} else if kept.Inherited {
		// The caller's record could not show inherited rights, so the request has to name them.
		return nil, fault.New(fault.Usage, "%q %w", req.Name, ErrWasRestricted).
			Next("set %s, or %s = false", setting.Projects, setting.Restricted)
	}
	req.Replace = before.State == operator.Orphaned
	minted, err := j.host.Mint(ctx, req)
	if errors.Is(err, lxd.ErrNameTaken) {
		return nil, fault.New(fault.Usage, "%w", err).Next("set %s to another", setting.ClientName)
	}
	if err != nil || !minted.Token.Empty() && !minted.Reused {
		return minted, err
	}
	if _, err := j.ownStatus(ctx, req.Name); err != nil { // a stranger may have come since the first look
		return nil, err
	}
	j.Log.Warn("tokenjoin had already minted for " + req.Name +
		"; this resource now owns that join, and revokes it when it is destroyed")
	return minted, nil
}

// ownStatus refuses a name that is somebody else's.
func (j *job) ownStatus(ctx context.Context, name string) (lxd.Status, error) {
	s, err := j.host.Look(ctx, name)
	if err == nil && !s.Ours && s.State != operator.Expired {
		err = nameInUse("the server has a client or a token named %q %w", name, ErrNotOurs)
	}
	return s, err
}

func nameInUse(format string, args ...any) error {
	return fault.New(fault.Usage, format, args...).Next(
		"set %s to another, take a client over with `tofu import`, or remove that one with "+
			"`lxc config trust remove` or `lxc config trust revoke-token`", setting.ClientName)
}

// RevokeLXD removes the join's token, client, keys and record. It spares a join that has since been made for another
// instance under the same name. If the record is gone, it revokes the certificate that own has noted, and fails with
// [ErrUnproven] for any other of that name.
func (s *Service) RevokeLXD(ctx context.Context, own OwnedClient) error {
	return s.onHost(own.Remote, func(host LXDServer) error { return revokeLXD(ctx, host, own) })
}

func revokeLXD(ctx context.Context, host LXDServer, own OwnedClient) error {
	st, err := own.inspect(ctx, host)
	if err == nil && st.Proven {
		if _, err = host.RevokeMachine(ctx, st.Fingerprint, false); err == nil {
			st, err = own.inspect(ctx, host)
		}
	}
	switch {
	case err != nil || st.Elsewhere:
		return err
	case unproven(st):
		revoke := own.command("revoke", "lxd", cmp.Or(fmt.Sprintf("%.12s", st.Fingerprint), st.Name))
		return fault.New(fault.Refused, "%q %w", st.Name, ErrUnproven).
			Next("if it is, run `%s`, and then try again; if not, run `tofu state rm`", revoke)
	}
	if err := host.Revoke(ctx, st.Name); err != nil || st.Recorded || st.Place == nil {
		return err
	}
	return clearKeys(ctx, host, *st.Place, st.Name)
}

// clearKeys removes a client's dead token from a key that no record names, and the announcement beside it.
func clearKeys(ctx context.Context, host LXDServer, p lxd.Place, name string) error {
	err := host.TakeIf(ctx, p, func(text string) bool {
		token, err := lxdapi.DecodeToken(secret.New(text))
		return err == nil && token.Fields.ClientName == name
	})
	p.Key = instancekey.ServerKey(p.Key)
	return cmp.Or(err, host.TakeIf(ctx, p, func(string) bool { return true }))
}
