#!/bin/sh
# Runs on each boot of the guest, ahead of tokenjoin.service.
set -eu

# With no timed commit and no write-back, only a sync saves anything. Each folder has a
# file system of its own, since on ext4 one sync commits the names in all folders.
echo 0 >/proc/sys/vm/dirty_writeback_centisecs
mount -t ext4 -o commit=3600 /dev/vdb /etc/tokenjoin
mount -t ext4 -o commit=3600 /dev/vdc /var/lib
mount -t ext4 -o commit=3600 /dev/vdd /srv
tar --create --file /run/survived.tar --directory / etc/tokenjoin var/lib srv

modprobe virtio_net
ip -batch - <<'COMMANDS'
address add 192.0.2.15/24 dev eth0
link set eth0 up
COMMANDS
