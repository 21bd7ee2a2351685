// Package scratch gives a unit test a file system of its own, for code that writes wherever its input says.
package scratch

import (
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tokenjoin/tokenjoin/internal/disk"
)

// FS returns an empty file system, whose root is a temporary folder. It syncs nothing.
func FS(t *testing.T) *disk.FS { return disk.New(rooted{root: t.TempDir()}) }

// rooted relies on a [disk.FS] opening the root, and walking from there one name at a time.
type rooted struct {
	disk.Linux
	root string
}

func (r rooted) Openat(dir int, name string, flags int, mode uint32) (int, error) {
	if name == "/" {
		name = r.root
	} else if dir == unix.AT_FDCWD || !filepath.IsLocal(name) {
		return -1, unix.EXDEV
	}
	return r.Linux.Openat(dir, name, flags, mode)
}

func (rooted) Fsync(int) error { return nil }
