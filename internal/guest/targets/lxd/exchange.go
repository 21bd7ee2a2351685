package lxd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/once"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// Errors that callers and tests tell apart.
var (
	ErrNoAddress   = errors.New("the token lists no address for its server")
	ErrRemoteTaken = errors.New("already names another server")
)

// exchange has a server trust a key pair, for a token. With no token it only finds out whether the server does.
type exchange struct {
	*job
	member *membership
	out    *folder
	link   *link
	// there is the remote as it was found, and overwrite lists the parts of it that the grant is to replace.
	there     remote
	overwrite []string
	// keeps is the first address of the join's membership so far, if the remote is to stay where the user has put it.
	keeps string
	// sent is set once the token has been sent, after which what the server last said of us may not hold.
	sent bool
}

// Begin implements [target.Target].
func (t Target) Begin(ctx context.Context, given target.Job) (target.Exchange, error) {
	j, err := t.newJob(given)
	if err != nil {
		return nil, err
	}
	x := &exchange{job: j}
	if err := x.prepare(ctx); err != nil {
		x.Close()
		return nil, err
	}
	return x, nil
}

func (x *exchange) prepare(ctx context.Context) (err error) {
	claim := new(membership)
	if x.Job.Claim != nil {
		if claim, err = decodeMembership(x.Job.Claim); err != nil {
			return err
		}
	}
	if x.out, err = x.folder(claim.Dir); err != nil {
		return err
	}
	if current := x.current(); current != nil {
		x.followRename(x.out, current, x.Current.Grant, true)
	}
	if x.there, err = x.out.installed(); err != nil {
		return err
	}
	if x.member, err = x.destination(claim); err != nil {
		return err
	}
	m := x.member
	drafts, err := x.out.files(m, remote{address: m.Addresses[0], project: "default"})
	if err != nil {
		return err
	}
	x.Reserve(drafts...)
	if err := x.introduce(ctx, claim); err != nil {
		return err
	}
	if x.token != nil && !x.link.trusted() && x.options.backsOff() {
		if err := x.link.awaitCalm(ctx, x.Log, x.NoWait); err != nil {
			return err
		}
	}
	// Once the grant is saved, nothing else tells a cloned pair from one of the user's, which would be kept.
	there, err := x.out.keyPair()
	if err != nil {
		return err
	} else if there != m.keyPair && (x.cloned(x.out, there) || x.obsolete(there)) {
		m.Replaces = there.fingerprint()
	}
	x.inherit(ctx)
	m.ServerCert, m.Incus = toPEM("CERTIFICATE", x.link.Seen().Chain[0].Raw), x.link.incus()
	// A key that only this token's claim has ever held can have become trusted only through this token.
	m.Sole = m.Sole || x.Resumed && claim.Sole && m.keyPair == claim.keyPair && len(x.sharers(x.out, m.keyPair)) == 0
	return nil
}

// destination settles which server is meant, and where to look for it.
func (x *exchange) destination(claim *membership) (*membership, error) {
	m, current := &membership{Dir: x.out.dir, Renamed: x.out.renamed()}, x.current()
	if current != nil {
		m.Former = current.Former
	}
	want, stored := x.pin(current), x.there.fingerprint
	switch {
	case x.token != nil:
		m.Fingerprint, m.Addresses = x.token.Fingerprint, x.token.Addresses
		m.Identity = x.token.Identity()
	case x.Resumed:
		m.Fingerprint, m.Addresses = claim.Fingerprint, claim.Addresses
		m.Identity = claim.Identity
	default:
		m.Fingerprint = cmp.Or(want, stored)
	}
	if stored == m.Fingerprint {
		m.Addresses = append(slices.Clone(m.Addresses), x.there.address)
	}
	if announcement, _ := x.announcement(); announcement.Fingerprint == m.Fingerprint {
		m.Addresses = slices.Concat(m.Addresses, announcement.Addresses)
	}
	m.Addresses = x.addresses(m)

	switch {
	case x.token == nil && (m.Fingerprint == "" || len(m.Addresses) == 0):
		return nil, fault.New(fault.NoToken, "no token found, and without one nothing says which server to trust").
			Next("mint a token, or set addresses and lxd.fingerprint for a certificate that is trusted already")
	case want != "" && want != m.Fingerprint:
		return nil, fault.New(fault.Unproven, "the token is for the server %.12s, but lxd.fingerprint is %.12s",
			m.Fingerprint, want).
			Next("mint the token on the right server, or correct lxd.fingerprint")
	case len(m.Addresses) == 0:
		return nil, fault.New(fault.Usage, "%w", ErrNoAddress).
			Next("give one with --address HOST:PORT, or `addresses` in the config")
	}
	return m, x.checkRemote(x.out, m)
}

// Claim implements [once.Exchange].
func (x *exchange) Claim() (json.RawMessage, error) { return json.Marshal(x.member) }

// Recover implements [once.Exchange].
func (x *exchange) Recover(ctx context.Context) (*journal.Grant, error) {
	if x.sent {
		if err := x.link.refresh(ctx); err != nil {
			return nil, err
		}
	}
	if !x.link.trusted() {
		return nil, once.ErrUnspent
	}
	x.member.Spare = x.token != nil && !x.member.Sole
	return x.grant(ctx)
}

// Redeem implements [once.Exchange].
func (x *exchange) Redeem(ctx context.Context) (*journal.Grant, error) {
	x.sent = true
	if err := x.link.offer(ctx, x.token); err != nil {
		return nil, err
	}
	return x.grant(ctx)
}

// grant describes a membership that the server trusts.
func (x *exchange) grant(ctx context.Context) (_ *journal.Grant, err error) {
	m := x.member
	m.Addresses = pinned.Addresses(lxdapi.DefaultPort, []string{x.keeps, x.link.Address}, m.Addresses)
	x.link.askProjects(ctx)
	grant := &journal.Grant{Details: x.Details(), Expires: x.link.cert.Leaf.NotAfter}
	if m.Spare && !x.Resumed {
		grant.Notes = []string{"this machine was trusted already, so it keeps its rights and the token is cancelled"}
	}
	x.describe(grant)
	grant.Data, err = json.Marshal(m)
	return grant, err
}

// Details implements [target.Exchange].
func (x *exchange) Details() map[string]string {
	details := map[string]string{
		"remote":      x.out.remote,
		"address":     x.link.Address,
		"project":     x.member.Project,
		"fingerprint": x.member.Fingerprint,
		"certificate": pinned.Fingerprint(x.link.cert.Leaf),
		"out":         x.out.dir,
	}
	if x.token != nil {
		details["name"] = x.token.Fields.ClientName
	}
	return details
}

// Credential implements [target.Exchange], and hands the connection over.
func (x *exchange) Credential(grant *journal.Grant) (target.Credential, error) {
	c := &credential{job: x.job, grant: grant, member: x.member, link: x.link}
	x.link = nil
	return c, nil
}

// Close implements [target.Exchange].
func (x *exchange) Close() { x.link.close() }
