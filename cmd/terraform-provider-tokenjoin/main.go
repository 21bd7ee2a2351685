// Command terraform-provider-tokenjoin is the plugin through which Terraform and OpenTofu mint and revoke joins.
package main

import (
	"context"
	"log"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"golang.org/x/sys/unix"

	"github.com/tokenjoin/tokenjoin/internal/provider"
)

// version is set by the build.
var version string

func main() {
	// A core dump would put the operator's tokens on disk.
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)

	options := providerserver.ServeOpts{Address: "terraform.local/tokenjoin/tokenjoin"}
	if err := providerserver.Serve(context.Background(), provider.New(version), options); err != nil {
		log.Fatal(err)
	}
}
