terraform {
  required_version = ">= 1.11"

  required_providers {
    tokenjoin = { source = "terraform.local/tokenjoin/tokenjoin" }
    vault     = { source = "hashicorp/vault", version = "~> 5.9" }
    hcloud    = { source = "hetznercloud/hcloud", version = "~> 1.68" }
  }
}
