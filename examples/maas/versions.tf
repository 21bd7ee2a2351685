terraform {
  required_version = ">= 1.11"

  required_providers {
    tokenjoin = { source = "terraform.local/tokenjoin/tokenjoin" }
    lxd       = { source = "terraform-lxd/lxd", version = "~> 3.0" }
  }
}
