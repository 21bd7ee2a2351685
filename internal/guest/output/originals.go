package output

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
	"github.com/tokenjoin/tokenjoin/internal/render"
)

// wrote reports whether data is what `files:` wrote, or was about to write when a run was cut short.
func wrote(was journal.Rendered, data []byte) bool {
	sum := render.Digest(string(data))
	return sum == was.Content || slices.Contains(was.Pending, sum)
}

// read returns a file as it is on disk.
func (w Writer) read(path string) (disk.File, error) {
	info, err := w.FS.Stat(path)
	if err != nil {
		return disk.File{}, err
	}
	data, err := w.FS.Read(path, maxRendered)
	return disk.File{Path: path, Data: data, Mode: info.Mode & 0o777, Owner: &info.Owner}, err
}

// beforeRendering copies aside the user's files that are about to be replaced, and saves the digests of the new
// content, so that the files are known for ours even if the run dies while it writes them.
func (w Writer) beforeRendering(e *journal.Entry, files []disk.File) error {
	if len(files) == 0 {
		return nil
	}
	rendered := map[string]journal.Rendered{}
	maps.Copy(rendered, w.Record.Rendered)
	for _, f := range files {
		was, known := rendered[f.Path]
		there, err := w.read(f.Path)
		switch {
		case errors.Is(err, fs.ErrNotExist), err == nil && (bytes.Equal(there.Data, f.Data) || wrote(was, there.Data)):
		case known:
			w.Log.Warn(f.Path + " was changed since it was rendered, and is rendered again")
		case err != nil:
			return err
		default:
			if was.Original, err = w.keepOriginal(there); err != nil {
				return err
			}
		}
		if !wrote(was, f.Data) {
			was.Pending = journal.Remember(was.Pending, render.Digest(string(f.Data)))
		}
		rendered[f.Path] = was
		e.Todo.Activate = e.Todo.Activate || !w.FS.Holds(f)
	}
	w.Record.Rendered = rendered
	return w.Save()
}

// keepOriginal copies a file to a hidden name beside it, which no `*.conf` pattern matches, and returns that.
func (w Writer) keepOriginal(file disk.File) (string, error) {
	path := file.Path
	for _, name := range w.Records.Names {
		if was := w.Records.Record(name).Rendered[path]; wrote(was, file.Data) {
			return was.Original, nil // the path has moved here from another join
		}
	}
	first := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".before-tokenjoin")
	file.Path = first
	for n := 2; ; n++ {
		if data, err := w.FS.Read(file.Path, maxRendered); err != nil || bytes.Equal(data, file.Data) {
			break
		}
		file.Path = fmt.Sprintf("%s-%d", first, n)
	}
	if _, err := w.FS.Write(file); err != nil {
		return "", err
	}
	w.Log.Warn("replacing " + path + "; its text is kept in " + file.Path + ", and `leave` or `reset` puts it back")
	return file.Path, nil
}

// Unrender undoes `files:`. It returns the files that it removed or put back, and those that it kept since they no
// longer hold what was rendered.
func (w Writer) Unrender() (removed, kept []string, err error) {
	for _, path := range slices.Sorted(maps.Keys(w.Record.Rendered)) {
		leftover, err := w.FS.RemoveAll(disk.Leftover(path))
		if removed = append(removed, leftover...); err != nil {
			return removed, kept, err
		}
		changed, keep, err := w.unrender(path, w.Record.Rendered[path])
		if removed = append(removed, changed...); err != nil {
			return removed, kept, err
		} else if keep {
			kept = append(kept, path)
		}
	}
	w.Record.Rendered = nil
	return removed, kept, nil
}

func (w Writer) unrender(path string, was journal.Rendered) (changed []string, kept bool, err error) {
	data, err := w.FS.Read(path, maxRendered)
	missing := errors.Is(err, fs.ErrNotExist)
	if err != nil && !missing && !errors.Is(err, disk.ErrTooLarge) && !errors.Is(err, disk.ErrNotRegular) {
		return nil, false, err
	}
	read := err == nil
	ours := missing || read && wrote(was, data)
	if was.Original != "" && !w.FS.Missing(was.Original) {
		original, err := w.read(was.Original)
		if err != nil {
			return nil, false, err
		}
		if !ours && (!read || !bytes.Equal(data, original.Data)) {
			w.Log.Warn("the text that " + path + " had before the join is still in " + was.Original)
			return nil, true, nil
		}
		original.Path = path
		if _, err := w.FS.Write(original); err != nil {
			return nil, false, err
		}
		w.Log.Info(path + " holds again the text that it had before the join")
		return []string{path}, false, w.FS.Remove(was.Original)
	}
	if !ours {
		return nil, true, nil
	}
	changed, err = w.FS.RemoveAll(path)
	return changed, false, err
}

// KeptNote explains a path that `leave` or `reset` did not remove.
func KeptNote(path string) string {
	return path + " was kept, since it no longer holds what tokenjoin rendered; check that it holds no secret"
}
