package lxd

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// otherRemotes names the folder's other remotes to which lxc presents its one pair, but for those of the given
// membership's server. That may be nil.
func (f *folder) otherRemotes(except *membership) (names []string, err error) {
	r, err := f.remotes()
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(r.File.Remotes)) {
		remote, other := r.File.Remotes[name], *f
		other.remote = name
		switch {
		case name == f.remote, remote.Public, strings.HasPrefix(remote.Addr, "unix:"),
			!slices.Contains([]string{"", "tls"}, remote.AuthType),
			!slices.Contains([]string{"", "lxd", "incus"}, remote.Protocol),
			!f.fs.Missing(f.path(filepath.Join("clientcerts", name+".key"))): // a pair of its own, as Incus allows
			continue
		}
		if _, server, err := other.serverCert(); err != nil || except == nil || !except.served(server) {
			names = append(names, "the remote "+name)
		}
	}
	return names, nil
}

// peer is an entry of the journal, of this join or another.
type peer struct {
	target.Other
	*membership
}

// dir is the folder that the entry uses now, which for a grant may have moved.
func (p peer) dir() string {
	if p.Grant != nil {
		return p.Grant.Details["out"]
	}
	return p.Dir
}

// peers lists the entries that may bear on a pair in a folder. A machine may have hundreds of joins, so the rest are
// told by their details, and are not decoded.
func (j *job) peers(out *folder, pair keyPair) (peers []peer) {
	certificate := pair.fingerprint()
	for i, o := range j.Others {
		if o.Grant != nil && o.Join != j.Settings.Name &&
			o.Grant.Details["out"] != out.dir && o.Grant.Details["certificate"] != certificate {
			continue
		}
		if _, done := j.decoded[i]; !done {
			j.decoded[i], _ = decodeMembership(o.Data()) // damage is that join's own problem
		}
		if m := j.decoded[i]; m != nil {
			peers = append(peers, peer{o, m})
		}
	}
	return peers
}

// sharers lists the other joins that have taken up a pair.
func (j *job) sharers(out *folder, pair keyPair) []peer {
	return slices.DeleteFunc(j.peers(out, pair), func(p peer) bool {
		return p.Join == j.Settings.Name || p.keyPair != pair
	})
}

// cloned reports whether a pair is the identity of the machine that this one was copied from.
func (j *job) cloned(out *folder, pair keyPair) bool {
	holders := slices.DeleteFunc(j.peers(out, pair), func(p peer) bool { return !pair.overlaps(p.keyPair) })
	return len(holders) > 0 && !slices.ContainsFunc(holders, func(p peer) bool { return !p.Cloned })
}

// otherUsers names the joins and remotes that present a folder's pair to another server than the given one.
func (j *job) otherUsers(out *folder, server *membership, pair keyPair) ([]string, error) {
	users, err := out.otherRemotes(server)
	for _, p := range j.sharers(out, pair) {
		if p.Grant != nil && p.dir() == out.dir && !p.sameServer(server) {
			users = append(users, "the join "+p.Join)
		}
	}
	return users, err
}

// current is the membership of [target.Job.Current], or nil.
func (j *job) current() *membership { return membershipOf(j.Current) }

// successor is the membership of [target.Job.Successor], or nil.
func (j *job) successor() *membership { return membershipOf(j.Successor) }

func membershipOf(o *target.Other) *membership {
	if o == nil {
		return nil
	}
	m, _ := decodeMembership(o.Data()) // a damaged one is as good as none
	return m
}

// checkRemote fails if writing the remote would cost the user one of their own. This join's earlier server may be
// replaced, and so may a server that was reinstalled at the same address.
func (j *job) checkRemote(out *folder, m *membership) error {
	remotes, err := out.remotes()
	if err != nil || remotes.Address(out.remote) == "" {
		return err
	}
	_, stored, err := out.serverCert()
	if err != nil || m.served(stored) {
		return err
	}
	address, _ := pinned.Address(remotes.Address(out.remote), lxdapi.DefaultPort) // one that is not valid is not ours
	if slices.Contains(m.Addresses, address) || slices.ContainsFunc(j.Others, func(o target.Other) bool {
		return o.Join == j.Settings.Name && o.Grant != nil && o.Grant.Details["fingerprint"] == stored
	}) {
		return nil
	}
	return fault.New(fault.Usage, "the remote %q in %s %w", out.remote, out.path(lxcconfig.ConfigFile), ErrRemoteTaken).
		Next("choose another name with lxd.remote, or run `lxc remote remove %s`", out.remote)
}
