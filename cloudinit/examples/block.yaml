#cloud-config
tokenjoin:
  joins:
    lxd:
      token: LXD_TOKEN
      lxd: {remote: host}
    consul:
      token: CONSUL_TOKEN
