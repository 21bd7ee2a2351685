package lxd

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

func encoded(t *testing.T, m membership) json.RawMessage {
	t.Helper()
	m.Dir, m.Addresses = "/out", []string{"host:8443"}
	data, err := json.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestOriginComesFromTheRecordUnlessItHasNone(t *testing.T) {
	pair, err := newKeyPair(time.Now())
	if err != nil {
		t.Fatal(err)
	}
	generated, found, other := origin{Generated: true}, origin{FoundIn: "/out"}, keyPair{Cert: "theirs"}
	for name, c := range map[string]struct {
		stored membership
		want   origin
	}{
		"recorded as found":     {membership{keyPair: pair, origin: found}, found},
		"recorded as generated": {membership{keyPair: other, origin: generated}, generated},
		"the release's own":     {membership{keyPair: pair}, generated},
		"found by the release":  {membership{keyPair: other}, found},
	} {
		if m, err := decodeMembership(encoded(t, c.stored)); err != nil || m.origin != c.want {
			t.Errorf("%s: got %+v, %v", name, m, err)
		}
	}
}

func TestOnlyJoinsThatMatterAreDecoded(t *testing.T) {
	pair, err := newKeyPair(time.Now())
	if err != nil {
		t.Fatal(err)
	}
	j := &job{decoded: map[int]*membership{}}
	data := encoded(t, membership{keyPair: pair})
	add := func(name, out, certificate string) {
		grant := &journal.Grant{Data: data, Details: map[string]string{"out": out, "certificate": certificate}}
		j.Others = append(j.Others, target.Other{Join: name, Grant: grant})
	}
	for i := range 200 {
		add(fmt.Sprint("far", i), fmt.Sprint("/out", i), "another")
	}
	add("same-folder", "/out", "another")
	add("same-pair", "/elsewhere", pair.fingerprint())
	if peers := j.peers(&folder{dir: "/out"}, pair); len(peers) != 2 || len(j.decoded) != 2 {
		t.Errorf("found %d joins, and decoded %d", len(peers), len(j.decoded))
	}
}
