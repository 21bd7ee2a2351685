package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

type build struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// build falls back on the module's version, which is all that `go install` records.
func (a *app) build() build {
	version := a.version
	if version == "" {
		if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" {
			version = info.Main.Version
		}
	}
	return build{cmp.Or(version, "dev"), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Show the version",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			b := a.build()
			if a.json {
				return a.printJSON(b)
			}
			fmt.Fprintf(a.stdout, "tokenjoin %s (%s, %s)\n", b.Version, b.Go, b.Platform)
			return nil
		},
	}
}
