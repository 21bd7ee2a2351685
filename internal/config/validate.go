package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/render"
)

// Validate rejects settings that can never work on any machine.
func (j Join) Validate() error {
	if j.Out != "" && (!filepath.IsAbs(j.Out) || strings.ContainsAny(j.Out, "\x00\n")) {
		return errors.New("out must be an absolute path")
	}
	for i, address := range j.Addresses {
		if _, err := pinned.Address(address, "1"); err != nil {
			return fmt.Errorf("address %d %w", i+1, err)
		}
	}
	for i, unit := range j.Restart {
		if !isWord(unit, `:-_.\@`, 255) {
			return fmt.Errorf("item %d of restart is not the name of a systemd unit", i+1)
		}
	}
	for i, argv := range j.Run {
		if len(argv) == 0 || argv[0] == "" || strings.Contains(strings.Join(argv, ""), "\x00") {
			return fmt.Errorf("item %d of run must be a program and its arguments, such as [/bin/echo, done]", i+1)
		}
	}
	for i, f := range j.Files {
		if err := f.Validate(); err != nil {
			return fmt.Errorf("item %d of files: %w", i+1, err)
		}
		if slices.ContainsFunc(j.Files[:i],
			func(other render.File) bool { return filepath.Clean(other.Path) == filepath.Clean(f.Path) }) {
			return fmt.Errorf("item %d of files has the path of an earlier one", i+1)
		}
	}
	return nil
}

// checkOrder refuses an `after` that could never be met.
func checkOrder(c Config) error {
	waiting := slices.Clone(c)
	for _, j := range c {
		for _, name := range j.After {
			if _, ok := c.Find(name); !ok {
				return fault.New(fault.Usage, "%w: the join %q comes after %s, which is not under joins", ErrInvalid,
					j.Name, quote(name)).
					Next("list that join too, even if it needs no settings")
			}
		}
	}
	for len(waiting) > 0 {
		free := slices.IndexFunc(waiting, func(j Join) bool {
			return !slices.ContainsFunc(j.After, func(name string) bool { _, ok := waiting.Find(name); return ok })
		})
		if free < 0 {
			return fault.New(fault.Usage, "%w: the `after` lists form a circle, which holds up the join %q", ErrInvalid,
				waiting[0].Name).
				Next("remove one of them")
		}
		waiting = slices.Delete(waiting, free, free+1)
	}
	return nil
}
