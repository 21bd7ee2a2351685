package file

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
)

// nearMisses describes the files in and beside dir that look meant for tokenjoin, and that no search reads.
// Others, such as a CA's certificate, have every right to be there.
func (s *Source) nearMisses(dir string, names []string) (ignored []string) {
	const (
		tokens  = "a token file is named token or NAME.token"
		configs = "config goes in " + config.Dir + "/config.yaml or config.d/*.yaml"
	)
	miss := func(path, rule string) {
		ignored = append(ignored, path+" (unless a flag or a setting names it): "+rule)
	}
	for _, name := range names {
		_, isToken := config.JoinOf(name, "", ".")
		lower, path := strings.ToLower(name), filepath.Join(dir, name)
		switch {
		case isToken, isSetAside(name), dir == config.Dir && (name == "config.yaml" || name == "config.yml"):
		case dir == config.Dir && name == "config.d":
			inside, _ := s.fs.List(path) // the config's reader reports a failure
			for _, name := range inside {
				if !config.IsDropIn(name) && !isSetAside(name) {
					miss(filepath.Join(path, name), "only *.yaml and *.yml are read in config.d")
				}
			}
		case strings.Contains(lower, "conf"), config.IsDropIn(lower):
			miss(path, configs)
		case strings.Contains(strings.ReplaceAll(lower, config.BlockKey, ""), "token"),
			strings.Contains(lower, "ticket"):
			miss(path, tokens)
		}
	}
	if dir == config.Dir {
		for _, ext := range []string{".yaml", ".yml", ".conf"} {
			if _, err := s.fs.Stat(dir + ext); err == nil {
				miss(dir+ext, configs)
			}
		}
	}
	return ignored
}

// isSetAside reports whether a name is one that people, editors and package managers give a file that is not
// to be read.
func isSetAside(name string) bool {
	ext := filepath.Ext(name)
	return strings.HasPrefix(name, ".") || strings.HasSuffix(name, "~") ||
		strings.HasPrefix(ext, ".dpkg-") || strings.HasPrefix(ext, ".rpm") ||
		slices.Contains([]string{".bak", ".old", ".orig", ".disabled", ".example"}, ext)
}
