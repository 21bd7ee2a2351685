package nomad

import (
	"cmp"
	"errors"
	"os"
	"runtime/debug"

	"github.com/vmihailenco/msgpack/v5"
	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/handoff"
)

// ErrState means that the agent's database cannot be parsed.
var ErrState = errors.New("is not a Nomad client's database, or was being written")

// nodeState is what the agent has saved of its node, in two writes. It needs both to do without an introduction.
//
// No API tells this. The agent's /v1/agent/health is good as soon as it has a server's address, its identity endpoint
// takes an ACL token, the servers know a node before their reply has reached it, and a stopped agent answers nothing.
type nodeState struct{ registered, hasIdentity bool }

func (f *folder) nodeState() (state nodeState, err error) {
	data, err := f.FS.ReadIfPresent(f.own(stateFile), handoff.MaxState)
	if err != nil || len(data) == 0 {
		return state, err
	}
	if state, err = readState(data); err != nil {
		return nodeState{}, fault.New(fault.Local, "%s %w: %w", f.own(stateFile), ErrState, err).
			Next("run again; if it stays so, %s", f.forgetting()).Retry()
	}
	return state, nil
}

// readState opens a copy of the database in memory, since the agent holds the file locked.
func readState(data []byte) (state nodeState, err error) {
	// bbolt maps the file, and trusts it. A copy that was made during a write may be torn.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errors.New("its pages do not fit together")
		}
	}()
	fd, err := unix.MemfdCreate(stateFile, unix.MFD_CLOEXEC)
	if err != nil {
		return state, err
	}
	file := os.NewFile(uintptr(fd), stateFile)
	defer file.Close()
	if _, err := file.Write(data); err != nil {
		return state, err
	}
	open := func(string, int, os.FileMode) (*os.File, error) { return file, nil }
	db, err := bbolt.Open(stateFile, 0, &bbolt.Options{ReadOnly: true, OpenFile: open})
	if err != nil {
		return state, err
	}
	defer db.Close()
	var saved struct {
		HasRegistered  bool
		SignedIdentity string
	}
	err = db.View(func(tx *bbolt.Tx) error {
		return cmp.Or(decode(tx, "node", "node_registration", &saved),
			decode(tx, "node_identity", "node_identity_state", &saved))
	})
	return nodeState{saved.HasRegistered, saved.SignedIdentity != ""}, err
}

// decode leaves into as it is if the database lacks the key.
func decode(tx *bbolt.Tx, bucket, key string, into any) error {
	if b := tx.Bucket([]byte(bucket)); b != nil {
		if value := b.Get([]byte(key)); value != nil {
			return msgpack.Unmarshal(value, into)
		}
	}
	return nil
}
