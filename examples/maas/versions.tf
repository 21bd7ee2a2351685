terraform {
  required_version = ">= 1.11"

  required_providers {
    tokenjoin = { source = "tokenjoin/tokenjoin" }
    lxd       = { source = "terraform-lxd/lxd", version = "~> 3.0" }
  }
}
