provider "lxd" {
  remote {
    name    = "local"
    address = "unix://"
  }
}

resource "lxd_project" "vms" {
  name        = var.project
  description = "Virtual machines that MAAS composes"

  config = {
    # Without this, a client of the project could make a privileged container, and so own the host.
    "restricted" = "true"
    # MAAS attaches its machines to the host's bridges, managed or not.
    "restricted.devices.nic" = "allow"
  }
}

# It is outside the project that it manages, so it cannot change its own limits or devices.
resource "lxd_instance" "maas" {
  name  = var.name
  image = var.image

  config = {
    "boot.autostart"       = "true"
    "cloud-init.user-data" = local.user_data
  }
}

locals {
  instance = lxd_instance.maas.name
  project  = lxd_project.vms.name
}
