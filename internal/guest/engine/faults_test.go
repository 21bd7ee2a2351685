package engine_test

import (
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/engine"
)

// flakyKernel fails one look-up of a name: the one that brings left to zero.
type flakyKernel struct {
	*kernel
	name string
	left *atomic.Int64
}

func (k flakyKernel) Stat(dir int, name string) (disk.Info, error) {
	if name == k.name && k.left.Add(-1) == 0 {
		return disk.Info{}, syscall.EIO
	}
	return k.kernel.Stat(dir, name)
}

func TestFailedLookupDoesNotRemoveTheNewCredential(t *testing.T) {
	var left atomic.Int64
	for n := int64(1); left.Load() <= 0; n++ {
		w := joinedWorld(t)
		left.Store(n)
		w.FS = disk.New(flakyKernel{w.kernel, "key", &left})
		w.mint("default", "tok-b")
		if _, err := w.Join(t.Context(), engine.Request{}); err != nil || w.key() == "" {
			t.Fatalf("look-up %d failed: %v; the key is %q", n, err, w.key())
		}
	}
}
