resource "tokenjoin_bootstrap" "it" {
  kind        = "consul"
  secret_file = "consul.token"
  triggers    = { cluster = "first" }
}

resource "tokenjoin_lxd_join" "it" {
  instance   = "guest"
  project    = "default"
  name       = "maas"
  restricted = true
  projects   = ["default"]
  addresses  = ["192.0.2.1:8443"]
  ttl        = "1h"
}

resource "tokenjoin_consul_ticket" "delivered" {
  node     = "guest"
  instance = "guest"
  join     = "consul"
}

resource "tokenjoin_consul_ticket" "spent" {
  node = "web"
}
