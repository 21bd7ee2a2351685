package nomad

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/bbolt"
)

// database returns a client's state.db after each of the writes, which are a bucket, a key and a value.
func database(t *testing.T, writes ...[3]string) []byte {
	t.Helper()
	path := filepath.Join(t.TempDir(), stateFile)
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	for _, write := range writes {
		if err := db.Update(func(tx *bbolt.Tx) error {
			bucket, err := tx.CreateBucketIfNotExists([]byte(write[0]))
			if err != nil {
				return err
			}
			return bucket.Put([]byte(write[1]), []byte(write[2]))
		}); err != nil {
			t.Fatal(err)
		}
	}
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

var (
	registered   = [3]string{"node", "node_registration", "\x81\xadHasRegistered\xc3"}
	unregistered = [3]string{"node", "node_registration", "\x81\xadHasRegistered\xc2"}
	identity     = [3]string{"node_identity", "node_identity_state", "\x81\xaeSignedIdentity\xa5a.b.c"}
)

func TestReadState(t *testing.T) {
	for name, c := range map[string]struct {
		writes [][3]string
		want   nodeState
	}{
		"new":                      {nil, nodeState{}},
		"between the two writes":   {[][3]string{identity}, nodeState{hasIdentity: true}},
		"registered":               {[][3]string{identity, registered}, nodeState{true, true}},
		"turned away since":        {[][3]string{identity, registered, unregistered}, nodeState{hasIdentity: true}},
		"the same bytes elsewhere": {[][3]string{{"nodemeta", "meta", registered[2] + identity[2]}}, nodeState{}},
	} {
		if got, err := readState(database(t, c.writes...)); err != nil || got != c.want {
			t.Errorf("%s: got %+v and %v, want %+v", name, got, err, c.want)
		}
	}
}

func TestReadStateOfADamagedFile(t *testing.T) {
	data, page := database(t, identity, registered), os.Getpagesize()
	for name, damaged := range map[string][]byte{
		"text":        []byte("not a database"),
		"cut short":   data[:2*page],
		"pages blank": slices.Concat(data[:2*page], make([]byte, len(data)-2*page)),
	} {
		if state, err := readState(damaged); err == nil {
			t.Errorf("%s: got %+v", name, state)
		}
	}
}
