package output

import (
	"cmp"
	"slices"
	"sync"

	"github.com/tokenjoin/tokenjoin/internal/disk"
)

// grantRoom is held in the state folder for a grant that has yet to come.
const grantRoom = 48 << 10

// Room is space on disk that is held for a grant and its files. It is taken while the server is being reached.
type Room struct {
	FS *disk.FS
	// Failed is called if files cannot be written, so that nobody waits for a server in vain.
	Failed func()

	wg   sync.WaitGroup
	mu   sync.Mutex
	held []func()
	err  error
}

// Reserve starts to prove that files can be written, and to hold room for them.
func (r *Room) Reserve(files ...disk.File) {
	r.wg.Go(func() {
		release, err := r.FS.Reserve(files...)
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.err = cmp.Or(r.err, err); err != nil {
			r.Failed()
			return
		}
		r.held = append(r.held, release)
	})
}

// Wait returns once all that was asked for is held, or has failed.
func (r *Room) Wait() error {
	r.wg.Wait()
	return r.err
}

// Release gives the room back, for the real files to take.
func (r *Room) Release() {
	_ = r.Wait()
	for _, release := range r.held {
		release()
	}
	r.held = nil
}

// WithGrant returns a journal's file as large as it may be once the server has answered.
func WithGrant(record disk.File) disk.File {
	record.Data = append(record.Data, make([]byte, grantRoom)...)
	return record
}

// Rewritten returns drafts for files that are there already. One that needed no change would prove nothing.
func Rewritten(files []disk.File) (drafts []disk.File) {
	for _, f := range files {
		f.Data = append(slices.Clone(f.Data), '\n')
		drafts = append(drafts, f)
	}
	return drafts
}
