package lxd

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/join"
)

// sharers lists the other joins that have taken up a pair.
func (s *session) sharers(pair keyPair) []join.Known {
	return slices.DeleteFunc(slices.Clone(s.Known), func(k join.Known) bool {
		m, err := decodeMembership(k.Data())
		return err != nil || k.Join == s.Spec.Name || m.keyPair != pair
	})
}

// otherRemotes names the folder's other remotes to which lxc presents its one pair, but for those of the server
// with the given fingerprint.
func (f *folder) otherRemotes(except string) (names []string, err error) {
	r, err := f.remotes()
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(r.File.Remotes)) {
		remote, other := r.File.Remotes[name], *f
		other.remote = name
		switch {
		case name == f.remote, remote.Public, strings.HasPrefix(remote.Addr, "unix:"),
			!slices.Contains([]string{"", "tls"}, remote.AuthType), !slices.Contains([]string{"", "lxd", "incus"}, remote.Protocol),
			!f.fs.Missing(f.path(filepath.Join("clientcerts", name+".key"))): // Incus lets a remote have a pair of its own
			continue
		}
		if server, err := other.serverFingerprint(); err != nil || except == "" || server != except {
			names = append(names, "the remote "+name)
		}
	}
	return names, nil
}

// needed reports what must stay in the folder for the sake of others when this join leaves.
func (s *session) needed(m *membership, out *folder) (pair, remote bool, err error) {
	if !s.Leaving {
		return false, false, nil
	}
	for _, k := range s.sharers(m.keyPair) {
		if k.Answer != nil && k.Answer.Details["out"] == out.dir {
			pair, remote = true, remote || k.Answer.Details["remote"] == out.remote
		}
	}
	others, err := out.otherRemotes("")
	if pair = pair || len(others) > 0; pair && m.homemade() {
		s.Log.Info("keeping the key pair in " + out.dir + ", which other remotes use")
	}
	return pair, remote, err
}
