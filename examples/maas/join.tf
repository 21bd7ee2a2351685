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

  # No plan can tell this while the container is edited or replaced, so the apply looks whether it is a new one.
  # A new one gets a token, and the old one's certificate is revoked. An edited one keeps its certificate.
  recheck = [local.instance_status]

  # The container may not edit itself, so the wait is what takes the spent token out of its config,
  # before lxd_instance can read it into the state.
  wait    = true
  ttl     = "20m"
  timeout = "20m"
}
