// Command tokenjoin spends a one-time token to join this machine to a server, and then erases the token.
package main

import (
	"os"

	"github.com/tokenjoin/tokenjoin/internal/cli"
)

// version is set by the build.
var version string

func main() { os.Exit(cli.Main(version)) }
