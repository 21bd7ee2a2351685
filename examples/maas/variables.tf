variable "image" {
  description = "An Ubuntu image with cloud-init, snapd and tokenjoin's package."
  type        = string
  default     = "ubuntu-tokenjoin"
}

variable "name" {
  description = "The container's name, and the name under which the host trusts it."
  type        = string
  default     = "maas"
}

variable "project" {
  description = "The project to make for MAAS's virtual machines. MAAS can use no other."
  type        = string
  default     = "maas-vms"
}

variable "maas_channel" {
  description = "The channel of the MAAS snap."
  type        = string
  default     = "3.6/stable"
}
