package machine

import (
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/disk"
)

// InContainer reports whether this is a container, whose DMI and firmware are its host's.
func InContainer(fs *disk.FS) bool {
	for _, marker := range []string{"/run/systemd/container", "/run/host/container-manager", "/run/.containerenv",
		"/.dockerenv"} {
		if _, err := fs.Read(marker, 64<<10); err == nil {
			return true
		}
	}
	environment, _ := fs.Read("/proc/1/environ", 1<<20)
	return slices.ContainsFunc(strings.Split(string(environment), "\x00"), func(variable string) bool {
		name, value, _ := strings.Cut(variable, "=")
		return value != "" && (name == "container" || name == "KUBERNETES_SERVICE_HOST")
	})
}
