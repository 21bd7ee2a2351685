package disk_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

var stranger = disk.Owner{UID: 54321, GID: 54322}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func scratch(t *testing.T) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	return dir
}

func put(path, text string) error { return os.WriteFile(path, []byte(text), 0o600) }

func content(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

func file(path string) disk.File { return disk.File{Path: path, Data: []byte("new"), Mode: 0o600} }

func write(d *disk.FS, files ...disk.File) error {
	_, err := d.Write(files...)
	return err
}

// tree lists all that is under dir.
func tree(dir string) string {
	var names []string
	_ = fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, err error) error {
		names = append(names, path)
		return err
	})
	return strings.Join(names[1:], " ")
}

func inOrder(t *testing.T, log []string, calls ...string) {
	t.Helper()
	rest := log
	for _, call := range calls {
		i := slices.Index(rest, call)
		if i < 0 {
			t.Fatalf("%q is missing or too early in:\n%s", call, strings.Join(log, "\n"))
		}
		rest = rest[i+1:]
	}
}

func TestWriteSyncsThenRenamesThenSyncsTheFolders(t *testing.T) {
	k, d := newSpy()
	dir := scratch(t)
	out := dir + "/out"
	must(t, write(d, file(out+"/a"), file(out+"/b")))
	for _, temp := range []string{out + "/.a.tokenjoin", out + "/.b.tokenjoin"} {
		for _, folder := range []string{out, dir} {
			inOrder(t, k.log, "write "+temp, "chmod "+temp, "fsync "+temp, "rename "+out+"/a", "rename "+out+"/b",
				"fsync "+folder)
		}
	}
}

func TestFileThatIsAlreadyRightIsStillMadeDurable(t *testing.T) {
	k, d := newSpy()
	dir := scratch(t)
	must(t, put(dir+"/a", "new"), put(dir+"/.a.tokenjoin", "left by a crash"))
	if changed, err := d.Write(file(dir + "/a")); changed || err != nil || tree(dir) != "a" {
		t.Errorf("changed %v, %v; files: %s", changed, err, tree(dir))
	}
	inOrder(t, k.log, "fsync "+dir+"/a", "fsync "+dir)
}

func TestWriteSurvivesAFailureAtEveryCall(t *testing.T) {
	for _, crash := range []bool{false, true} {
		for n, reached := 1, true; reached; n++ {
			k, d := newSpy()
			dir := scratch(t)
			first, second := file(dir+"/a"), file(dir+"/x/y/b")
			second.Owner, second.DirMode = &stranger, 0o750
			must(t, put(first.Path, "old"))
			k.failAt, k.crash = n, crash
			err := write(d, first, second)
			reached = k.calls >= n
			state := content(first.Path) + "," + content(second.Path)
			if state != "new,new" && (err == nil || state != "old," && state != "new,") || k.open != 0 {
				t.Fatalf("call %d, crash %v: %v left %q and %d open files", n, crash, err, state, k.open)
			}
			if err == nil {
				inOrder(t, k.log, "fsync "+dir+"/x/y/.b.tokenjoin", "rename "+second.Path, "fsync "+dir+"/x/y")
			}

			k.failAt, k.crash = 0, false
			must(t, write(d, first, second))
			folder, err := d.Stat(dir + "/x/y")
			if err != nil || tree(dir) != "a x x/y x/y/b" || content(second.Path) != "new" ||
				folder.Owner != stranger || folder.Mode&0o777 != 0o750 {
				t.Fatalf("call %d, crash %v: a rerun left %s, and the folder as %+v (%v)", n, crash, tree(dir), folder,
					err)
			}
		}
	}
}

func TestOwnersAndModes(t *testing.T) {
	defer unix.Umask(unix.Umask(0o077))
	k, d := newSpy()
	dir := scratch(t)
	must(t, os.Mkdir(dir+"/home", 0o755), k.give(dir+"/home", stranger))
	for _, path := range []string{"/home/snap/lxc/crt", "/etc/lxc/crt"} {
		must(t, write(d, disk.File{Path: dir + path, Mode: 0o644, Owner: &stranger, DirMode: 0o750}))
	}
	for path, want := range map[string]struct {
		theirs bool
		mode   uint32
	}{
		"/home/snap": {true, 0o755}, "/home/snap/lxc": {true, 0o750}, "/home/snap/lxc/crt": {true, 0o644},
		"/etc": {false, 0o755}, "/etc/lxc": {true, 0o750},
	} {
		if info, err := d.Stat(dir + path); err != nil || (info.Owner == stranger) != want.theirs ||
			info.Mode&0o7777 != want.mode {
			t.Errorf("%s: owner %v, mode %o, %v; want %+v", path, info.Owner, info.Mode, err, want)
		}
	}
}

func TestLinksThatOthersControlAreNotFollowed(t *testing.T) {
	for name, lose := range map[string]func(k *spy, home, link string) error{
		"their folder":       func(k *spy, home, _ string) error { return k.give(home, stranger) },
		"their link":         func(k *spy, _, link string) error { return k.give(link, stranger) },
		"everybody's folder": func(_ *spy, home, _ string) error { return os.Chmod(home, 0o777) },
	} {
		for target, below := range map[string]string{"../etc/a": "", "../etc": "/a"} {
			k, d := newSpy()
			dir := scratch(t)
			link := dir + "/home/link"
			must(t, os.Mkdir(dir+"/home", 0o755), os.Mkdir(dir+"/etc", 0o755), put(dir+"/etc/a", "old"),
				os.Symlink(target, link))
			if data, err := d.Read(link+below, 10); string(data) != "old" {
				t.Fatalf("our own link to %s was not followed: %v", target, err)
			}
			must(t, lose(k, dir+"/home", link))
			_, read := d.Read(link+below, 10)
			_, reserve := d.Reserve(file(link + below))
			for i, err := range []error{read, reserve, write(d, file(link+below)), d.Remove(link + below)} {
				if !errors.Is(err, disk.ErrUnsafeLink) || content(dir+"/etc/a") != "old" {
					t.Errorf("%s, to %s, operation %d: %v", name, target, i, err)
				}
			}
		}
	}
}

func TestHardLinksAndTemporaryNamesLeadNowhere(t *testing.T) {
	k, d := newSpy()
	dir := scratch(t)
	ours, theirs := dir+"/ours", dir+"/home/a"
	must(t, os.Mkdir(dir+"/home", 0o755), k.give(dir+"/home", stranger), put(ours, "old"),
		os.Link(ours, theirs), os.Symlink(ours, dir+"/home/.a.tokenjoin"))
	if _, err := d.Read(theirs, 10); !errors.Is(err, disk.ErrUnsafeLink) {
		t.Errorf("read: %v", err)
	}
	if err := d.Remove(theirs); !errors.Is(err, disk.ErrUnsafeLink) {
		t.Errorf("remove: %v", err)
	}
	must(t, write(d, file(theirs)))
	if content(ours) != "old" || content(theirs) != "new" {
		t.Errorf("ours %q, theirs %q", content(ours), content(theirs))
	}
}

func TestReadRefusesWhatItCannotHold(t *testing.T) {
	_, d := newSpy()
	dir := scratch(t)
	must(t, unix.Mkfifo(dir+"/pipe", 0o600), os.Symlink("loop", dir+"/loop"), put(dir+"/full", "1234"),
		put(dir+"/over", "12345"))
	for name, want := range map[string]error{
		"full": nil, "over": disk.ErrTooLarge, "pipe": disk.ErrNotRegular, ".": disk.ErrNotRegular,
		"loop": unix.ELOOP, "no/such": fs.ErrNotExist, "full/x": unix.ENOTDIR,
	} {
		if _, err := d.Read(dir+"/"+name, 4); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
}

func TestReserve(t *testing.T) {
	for name, c := range map[string]struct {
		broken map[string]error
		want   error
	}{
		"room":           {},
		"plain":          {broken: map[string]error{"tmpfile": unix.EOPNOTSUPP, "allocate": unix.EOPNOTSUPP}},
		"full":           {map[string]error{"allocate": unix.ENOSPC}, unix.ENOSPC},
		"plain and full": {map[string]error{"allocate": unix.EOPNOTSUPP, "write": unix.ENOSPC}, unix.ENOSPC},
		"read-only":      {map[string]error{"tmpfile": unix.EROFS}, unix.EROFS},
		"cannot chown":   {map[string]error{"chown": unix.EPERM}, fs.ErrPermission},
	} {
		k, d := newSpy()
		dir := scratch(t)
		k.broken = c.broken
		release, err := d.Reserve(disk.File{Path: dir + "/x/a", Owner: &stranger})
		if !errors.Is(err, c.want) || tree(dir) != "" || (k.open > 0) != (err == nil) ||
			err != nil && fault.Of(err).Hint == "" {
			t.Fatalf("%s: %v, with %d files held and %q left", name, err, k.open, tree(dir))
		}
		if err == nil {
			release()
			release()
		}
		if k.open != 0 {
			t.Errorf("%s: %d files still open", name, k.open)
		}
	}
}

func TestRemoveLeavesNoCopy(t *testing.T) {
	k, d := newSpy()
	dir := scratch(t)
	must(t, put(dir+"/token", "secret"), os.Link(dir+"/token", dir+"/hard"), os.Symlink("token", dir+"/soft"))
	must(t, d.Remove(dir+"/soft"))
	inOrder(t, k.log, "fsync "+dir+"/token", "unlink "+dir+"/token", "fsync "+dir)
	if tree(dir) != "hard" || content(dir+"/hard") != "" {
		t.Errorf("left %s, holding %q", tree(dir), content(dir+"/hard"))
	}
	must(t, d.Remove(dir+"/soft"))
}
