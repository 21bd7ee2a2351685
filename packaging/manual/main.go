// Manual writes the man page and the shell completions, from the commands themselves.
//
//	manual DIR VERSION DATE
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/tokenjoin/tokenjoin/internal/cli"
)

func main() {
	if len(os.Args) != 4 {
		fmt.Fprintln(os.Stderr, "usage: manual DIR VERSION DATE")
		os.Exit(2)
	}
	base, version, date := filepath.Join(os.Args[1], "tokenjoin"), os.Args[2], os.Args[3]
	root := cli.Commands()
	err := errors.Join(
		os.WriteFile(base+".1", []byte(manPage(root, version, date)), 0o644),
		root.GenBashCompletionFileV2(base+".bash", true),
		root.GenZshCompletionFile(base+".zsh"),
		root.GenFishCompletionFile(base+".fish", true),
	)
	if err != nil {
		fmt.Fprintln(os.Stderr, "manual:", err)
		os.Exit(1)
	}
}
