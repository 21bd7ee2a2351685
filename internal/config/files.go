package config

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// Dir holds the machine's own configuration.
const Dir = "/etc/tokenjoin"

// Files reads the file that was asked for or, when path is empty, config.yml, config.yaml and then config.d. One that
// cannot be read is a mistake for [Load] to report.
func Files(d *disk.FS, path string) ([]Document, error) {
	var docs []Document
	paths := []string{path}
	if path == "" {
		paths = []string{filepath.Join(Dir, "config.yml"), filepath.Join(Dir, "config.yaml")}
		names, err := d.List(filepath.Join(Dir, "config.d"))
		if err != nil {
			docs = append(docs, Unreadable(filepath.Join(Dir, "config.d"), err))
		}
		for _, name := range names {
			if IsDropIn(name) {
				paths = append(paths, filepath.Join(Dir, "config.d", name))
			}
		}
	}
	for _, p := range paths {
		data, err := d.Read(p, MaxSize)
		switch {
		case err == nil:
			docs = append(docs, Document{Origin: p, Data: data})
		case errors.Is(err, disk.ErrTooLarge):
			docs = append(docs, Unreadable(p, tooLarge(p)))
		case !errors.Is(err, fs.ErrNotExist):
			docs = append(docs, Unreadable(p, err))
		case path != "":
			return nil, fault.New(fault.Usage, "%w", err).Next("check the path given to --config")
		}
	}
	return docs, nil
}

// IsDropIn reports whether a file of this name in config.d is read.
func IsDropIn(name string) bool {
	ext := filepath.Ext(name)
	return (ext == ".yaml" || ext == ".yml") && !strings.HasPrefix(name, ".")
}

func tooLarge(origin string) error {
	return fault.New(fault.Usage, "%s: %w: a config may be 1 MiB at most", origin, ErrLimit).
		Next("check that it is the right file")
}
