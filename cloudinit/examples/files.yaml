#cloud-config
# Valid under "cloud-init schema" in every version.
write_files:
  - path: /etc/tokenjoin/lxd.token
    permissions: "0600"
    content: LXD_TOKEN
  - path: /etc/tokenjoin/consul.token
    permissions: "0600"
    content: CONSUL_TOKEN
  - path: /etc/tokenjoin/config.d/lxd.yaml
    content: |
      joins:
        lxd:
          lxd: {remote: host}
