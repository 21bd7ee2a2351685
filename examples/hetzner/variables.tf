variable "name" {
  description = "Names the machines, the datacenter, and the cluster's folder in Vault. The same as for seed.sh."
  type        = string

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,30}$", var.name))
    error_message = "Use up to 31 lower-case letters, digits and dashes, starting with a letter."
  }
}

variable "image" {
  description = "The id of a snapshot with Consul, Nomad and tokenjoin's package."
  type        = string
}

variable "operator_cidrs" {
  description = "Who may reach SSH and the servers' APIs. It must include the machine that applies this."
  type        = list(string)
}

variable "ssh_keys" {
  description = "Names of SSH keys in the Hetzner project."
  type        = list(string)

  validation {
    condition     = length(var.ssh_keys) > 0
    error_message = "Name a key: with none, Hetzner sets a root password and mails it."
  }
}

variable "vault" {
  description = "Vault, as the machines reach it. address is HOST:PORT, and kv_mount is of version 2."
  type        = object({ address = string, ca_file = string, kv_mount = optional(string, "secret") })
}

variable "servers" {
  type    = number
  default = 3

  validation {
    condition     = contains([1, 3, 5], var.servers)
    error_message = "Use 3 or 5 servers, or 1 for a trial."
  }
}

variable "clients" {
  type    = number
  default = 2
}

variable "gossip_key_file" {
  description = "Consul's gossip key. Needed only to mint while an agent is down, when Consul cannot list its keyring."
  type        = string
  default     = null
}

variable "subnet" {
  type    = string
  default = "10.0.1.0/24"
}

variable "location" {
  type    = object({ name = string, network_zone = string })
  default = { name = "nbg1", network_zone = "eu-central" }
}

variable "server_type" {
  type    = string
  default = "cx23"
}
