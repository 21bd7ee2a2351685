package credfolder

import (
	"log/slog"
	"maps"
	"slices"
)

// WarnUnused names each setting that is marked as given, and that has no effect on what is being done.
func WarnUnused(log *slog.Logger, what string, given map[string]bool) {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if given[name] {
			log.Warn(name + " has no effect on " + what)
		}
	}
}
