package lxd

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// The parts of a remote, as [journal.Grant.Overwrite] names them.
const (
	partAddress = "address"
	partProject = "project"
	partCert    = "server_cert"
)

// remote is what lxc knows of a server. The user may have edited any of it, and what is missing or unfit is empty.
type remote struct {
	// torn is set if the file was cut short within the remote, which is no edit.
	listed, torn      bool
	address, project  string
	cert, fingerprint string
}

func (f *folder) installed() (there remote, err error) {
	r, err := f.remotes()
	if err != nil {
		return there, err
	}
	if entry, listed := r.File.Remotes[f.remote]; listed {
		there = remote{listed: true, address: addressOf(entry.Addr), project: cmp.Or(entry.Project, "default")}
		there.torn = r.unended && entry.Protocol == ""
	}
	there.cert, there.fingerprint, err = f.serverCert()
	return there, err
}

// addressOf reads a remote's URL as lxc does, which adds LXD's port only when a remote is first added. Of a list,
// which Incus allows, it takes the first.
func addressOf(url string) string {
	url, _, _ = strings.Cut(url, ",")
	if !strings.HasPrefix(url, "https://") {
		return ""
	}
	address, _ := pinned.Address(url, "443")
	return address
}

// overwrite has the next install write parts of the remote, whatever the user has made of them.
func overwrite(grant *journal.Grant, parts ...string) {
	grant.Overwrite = slices.Compact(slices.Sorted(slices.Values(slices.Concat(grant.Overwrite, parts))))
}

// place returns the credential's folder, with the remote under the name that it has now.
func (c *credential) place() (*folder, error) {
	out, err := c.folder(c.member.Dir)
	if err != nil {
		return nil, err
	}
	c.followRename(out, c.member, c.grant, len(c.Entry.Files) > 0)
	return out, nil
}

// remote returns as much of the credential's remote as can be read.
func (c *credential) remote() (there remote) {
	if out, err := c.place(); err == nil {
		there, _ = out.installed()
	}
	return there
}

// followRename gives out the name that `lxc remote rename` has given a grant's remote.
func (j *job) followRename(out *folder, m *membership, grant *journal.Grant, installed bool) {
	if m.Renamed.From == out.remote {
		out.remote = m.Renamed.To
	}
	if !installed || len(grant.Overwrite) > 0 || grant.Details["out"] != out.dir ||
		grant.Details["remote"] != out.remote {
		return
	}
	r, err := out.remotes()
	if err != nil || r.Address(out.remote) != "" {
		return // whoever needs the file says what is wrong with it
	}
	for _, name := range out.remotesOf(m) {
		if !slices.Contains(m.Beside, name) && !slices.ContainsFunc(j.Others, func(o target.Other) bool {
			return o.Grant != nil && o.Grant.Details["out"] == out.dir && o.Grant.Details["remote"] == name
		}) {
			out.remote, out.found = name, true
			return
		}
	}
}

func (f *folder) renamed() rename {
	if f.remote == f.named {
		return rename{}
	}
	return rename{From: f.named, To: f.remote}
}

// remotesOf names the folder's other remotes for a membership's server.
func (f *folder) remotesOf(m *membership) (names []string) {
	r, err := f.remotes()
	if err != nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(r.File.Remotes)) {
		other := *f
		other.remote = name
		if name == f.remote || strings.Contains(name, "/") {
			continue
		}
		if _, stored, _ := other.serverCert(); m.leadsHere(addressOf(r.Address(name)), stored) {
			names = append(names, name)
		}
	}
	return names
}

// leadsHere reports whether a remote is for the membership's server, though the user may have changed its address or
// its certificate.
func (m *membership) leadsHere(address, fingerprint string) bool {
	return m.served(fingerprint) || fingerprint != "" && address == m.Addresses[0]
}
