#!/bin/bash
# Runs once inside the guest, so that a test run starts with LXD set up and
# every container image unpacked.
set -euxo pipefail

lxd init --preseed <<'YAML'
config:
  core.https_address: :8443
  images.auto_update_interval: "0"
networks:
  - name: lxdbr0
    type: bridge
    config: {ipv4.address: 192.0.2.1/24, ipv4.nat: "false", ipv6.address: none}
storage_pools:
  - name: default
    driver: btrfs
    config: {source: /var/lib/lxd/storage-pools/default}
profiles:
  - name: default
    config: {boot.autostart: "false"}
    devices:
      root: {type: disk, path: /, pool: default}
      eth0: {type: nic, name: eth0, network: lxdbr0}
YAML

cd /var/tmp/images
mkdir -p metadata/templates
echo '{{ instance.name }}' >metadata/templates/hostname.tpl
cat >metadata/metadata.yaml <<YAML
architecture: x86_64
creation_date: $(date +%s)
templates:
  /etc/hostname: {when: [create, copy], template: hostname.tpl}
YAML
tar -C metadata -cf metadata.tarball metadata.yaml templates

for rootfs in *.tar; do
	name=${rootfs%.tar}
	lxc image import --quiet metadata.tarball "$rootfs" --alias "$name"
	# LXD unpacks an image for its first instance, and snapshots it for the rest.
	lxc init --quiet "$name" first </dev/null
	lxc delete first
done
rm -r /var/tmp/images

sync
echo "provisioning is complete"
