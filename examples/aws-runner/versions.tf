terraform {
  required_version = ">= 1.11"

  required_providers {
    vault = { source = "hashicorp/vault", version = "~> 5.9" }
    aws   = { source = "hashicorp/aws", version = "~> 6.46" }
  }
}
