locals {
  first_server = local.running_servers[keys(local.servers)[0]].address

  consul = { address = "https://${local.first_server}:8501", ca_pem = local.ca.consul, tls_server_name = "server.${var.name}.consul" }
  nomad  = { address = "https://${local.first_server}:4646", ca_pem = local.ca.nomad, tls_server_name = "server.global.nomad" }
}

# Each waits for the servers to boot and elect a leader.
resource "tokenjoin_bootstrap" "consul" {
  kind       = "consul"
  vault_path = "${local.secrets}/consul-management"
  consul     = local.consul
  timeout    = "10m"
}

resource "tokenjoin_bootstrap" "nomad" {
  kind       = "nomad"
  vault_path = "${local.secrets}/nomad-management"
  nomad      = local.nomad
  timeout    = "10m"
}

ephemeral "tokenjoin_bootstrap_token" "consul" {
  vault_path = tokenjoin_bootstrap.consul.vault_path
  accessor   = tokenjoin_bootstrap.consul.accessor
}

provider "tokenjoin" {
  alias  = "managed"
  consul = merge(local.consul, { token = ephemeral.tokenjoin_bootstrap_token.consul.token })
}

# A server runs before any token exists, so it is handed its own afterwards.
resource "terraform_data" "server_token" {
  for_each         = local.servers
  triggers_replace = local.running_servers[each.key].id

  provisioner "local-exec" {
    command = "${path.module}/server-token.sh"
    environment = {
      NODE       = each.key
      ADDRESS    = local.running_servers[each.key].address
      DATACENTER = var.name
      CA_FILE    = "${path.module}/ca/consul.pem"
      VAULT_PATH = tokenjoin_bootstrap.consul.vault_path
    }
  }
}

resource "tokenjoin_consul_ticket" "client" {
  provider = tokenjoin.managed
  for_each = local.clients

  node            = each.key
  addresses       = formatlist("%s:8501", values(local.servers))
  retry_join      = formatlist("%s:8301", values(local.servers))
  auto_encrypt    = true
  gossip_key_file = var.gossip_key_file
  ttl             = "15m"
  triggers        = { machine = terraform_data.machine[each.key].id }

  # So that a destroy revokes it while the servers are still there.
  depends_on = [terraform_data.server_token]
}

output "consul_address" {
  value = local.consul.address
}

output "nomad_address" {
  value = local.nomad.address
}
