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

  # The LXD provider removes the user.* keys that it has not set. This one tells the container of new projects,
  # or of its host's new address or certificate.
  lifecycle {
    ignore_changes = [config["user.tokenjoin.host.server"]]
  }
}

locals {
  instance        = lxd_instance.maas.name
  instance_status = lxd_instance.maas.status
  project         = lxd_project.vms.name
}
