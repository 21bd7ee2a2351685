package deliver

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// withLock runs change while no other mint changes the file at path. It locks the folder, which it makes if need
// be: each write replaces the file itself, and a lock file would be left among the user's own.
func withLock(ctx context.Context, path string, change func() error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	dir := filepath.Dir(path)
	made := cmp.Or(os.MkdirAll(filepath.Dir(dir), 0o755), os.MkdirAll(dir, 0o700))
	folder, err := os.Open(dir)
	if err == nil {
		defer folder.Close()
		lock := func() error { return disk.Linux{}.TryLock(int(folder.Fd())) }
		for err = lock(); errors.Is(err, unix.EWOULDBLOCK) && retry.Sleep(ctx, 10*time.Millisecond); {
			err = lock()
		}
	}
	if err != nil {
		return fault.New(fault.Local, "cannot lock the folder of %s: %w", path, cmp.Or(made, err)).
			Next("check that you may read that folder and that no other program locks it, then run again")
	}
	return change()
}
