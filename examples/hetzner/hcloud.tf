resource "hcloud_network" "cluster" {
  name     = var.name
  ip_range = var.subnet
}

resource "hcloud_network_subnet" "cluster" {
  network_id   = hcloud_network.cluster.id
  type         = "cloud"
  network_zone = var.location.network_zone
  ip_range     = var.subnet
}

# These guard the public interfaces. Gossip and RPC listen on the private one only.
resource "hcloud_firewall" "role" {
  for_each = {
    server = { ssh = "22", consul = "8501", nomad = "4646" }
    client = { ssh = "22" }
  }
  name = "${var.name}-${each.key}"

  dynamic "rule" {
    for_each = each.value
    content {
      description = rule.key
      direction   = "in"
      protocol    = "tcp"
      port        = rule.value
      source_ips  = var.operator_cidrs
    }
  }
}

resource "hcloud_placement_group" "servers" {
  name = "${var.name}-servers"
  type = "spread"
}

resource "hcloud_server" "server" {
  for_each = local.servers

  name               = each.key
  image              = var.image
  server_type        = var.server_type
  location           = var.location.name
  ssh_keys           = var.ssh_keys
  firewall_ids       = [hcloud_firewall.role["server"].id]
  placement_group_id = hcloud_placement_group.servers.id
  user_data          = local.server_user_data[each.key]

  network {
    subnet_id = hcloud_network_subnet.cluster.id
    ip        = each.value
    alias_ips = []
  }

  lifecycle {
    # A change to any of these would rebuild every server at once, with spent tokens.
    ignore_changes       = [user_data, image, ssh_keys, location]
    replace_triggered_by = [terraform_data.machine[each.key]]
  }
}

resource "hcloud_server" "client" {
  for_each = local.clients

  name         = each.key
  image        = var.image
  server_type  = var.server_type
  location     = var.location.name
  ssh_keys     = var.ssh_keys
  firewall_ids = [hcloud_firewall.role["client"].id]
  user_data    = local.client_user_data[each.key]

  network {
    subnet_id = hcloud_network_subnet.cluster.id
    ip        = each.value
    alias_ips = []
  }

  lifecycle {
    ignore_changes       = [user_data, image, ssh_keys, location]
    replace_triggered_by = [terraform_data.machine[each.key]]
  }
}

locals {
  running_servers = { for name, server in hcloud_server.server : name => { id = server.id, address = server.ipv4_address } }
}
