locals {
  user_data = templatefile("${path.module}/cloud-config.yaml.tftpl", {
    project = var.project
    channel = var.maas_channel
  })
}

resource "tokenjoin_lxd_join" "maas" {
  instance   = local.instance
  join       = "host"
  restricted = true
  projects   = [local.project]

  # The container may not edit itself, so the wait is what takes the spent token out of its config,
  # before lxd_instance can read it into the state.
  wait    = true
  ttl     = "20m"
  timeout = "20m"
}
