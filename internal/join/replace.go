package join

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// wrote reports whether data is what `files:` wrote, or was about to write when a run was cut short.
func wrote(was journal.Rendered, data []byte) bool {
	sum := digest(string(data))
	return sum == was.Content || slices.Contains(was.Pending, sum)
}

// snapshot returns a file as it is on disk.
func (e *Engine) snapshot(path string) (disk.File, error) {
	info, err := e.FS.Stat(path)
	if err != nil {
		return disk.File{}, err
	}
	data, err := e.FS.Read(path, maxRendered)
	return disk.File{Path: path, Data: data, Mode: info.Mode & 0o777, Owner: &info.Owner}, err
}

// beforeRendering copies aside the user's files that are about to be replaced, and saves the digests of the new
// content, so that the files are known for ours even if the run dies while it writes them.
func (t *task) beforeRendering(files []disk.File) error {
	if len(files) == 0 {
		return nil
	}
	current := t.record.Current
	rendered := map[string]journal.Rendered{}
	maps.Copy(rendered, current.Rendered)
	for _, f := range files {
		was, known := rendered[f.Path]
		there, err := t.snapshot(f.Path)
		switch {
		case errors.Is(err, fs.ErrNotExist) || err == nil && (bytes.Equal(there.Data, f.Data) || wrote(was, there.Data)):
		case known:
			t.log.Warn(f.Path + " was changed since it was rendered, and is rendered again")
		case err != nil:
			return err
		default:
			if was.Original, err = t.keepOriginal(there); err != nil {
				return err
			}
		}
		if !wrote(was, f.Data) {
			was.Pending = remember(was.Pending, digest(string(f.Data)))
		}
		rendered[f.Path] = was
		current.Todo.Activate = current.Todo.Activate || !t.FS.Holds(f)
	}
	current.Rendered = rendered
	return t.save()
}

// keepOriginal copies a file to a hidden name beside it, which no `*.conf` pattern matches, and returns that.
func (t *task) keepOriginal(file disk.File) (string, error) {
	for _, record := range t.otherRecords() {
		if current := record.Current; current != nil && wrote(current.Rendered[file.Path], file.Data) {
			return current.Rendered[file.Path].Original, nil // the path has moved here from another join
		}
	}
	path := file.Path
	first := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".before-tokenjoin")
	file.Path = first
	for n := 2; ; n++ {
		if data, err := t.FS.Read(file.Path, maxRendered); err != nil || bytes.Equal(data, file.Data) {
			break
		}
		file.Path = fmt.Sprintf("%s-%d", first, n)
	}
	if _, err := t.FS.Write(file); err != nil {
		return "", err
	}
	t.log.Warn("replacing " + path + "; its text is kept in " + file.Path + ", and `leave` or `reset` puts it back")
	return file.Path, nil
}

// unrender undoes `files:` at one path, unless the file there is no longer the one that was rendered.
func (e *Engine) unrender(path string, was journal.Rendered) (changed []string, kept bool, err error) {
	data, err := e.FS.Read(path, maxRendered)
	missing := errors.Is(err, fs.ErrNotExist)
	if err != nil && !missing && !errors.Is(err, disk.ErrTooLarge) && !errors.Is(err, disk.ErrNotRegular) {
		return nil, false, err
	}
	read := err == nil
	ours := missing || read && wrote(was, data)
	if was.Original != "" && !e.FS.Missing(was.Original) {
		original, err := e.snapshot(was.Original)
		if err != nil {
			return nil, false, err
		}
		if !ours && (!read || !bytes.Equal(data, original.Data)) {
			e.Log.Warn("the text that " + path + " had before the join is still in " + was.Original)
			return nil, true, nil
		}
		original.Path = path
		if _, err := e.FS.Write(original); err != nil {
			return nil, false, err
		}
		e.Log.Info(path + " holds again the text that it had before the join")
		return []string{path}, false, e.FS.Remove(was.Original)
	}
	if !ours {
		return nil, true, nil
	}
	changed, err = e.FS.RemoveAll(path)
	return changed, false, err
}

// KeptNote explains a path that `leave` or `reset` did not remove.
func KeptNote(path string) string {
	return path + " was kept, since it no longer holds what tokenjoin rendered; check that it holds no secret"
}
