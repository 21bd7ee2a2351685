#!/bin/sh
# Runs once in the guest: installs the package, and leaves a boot little else to do.
set -eu

cd /etc/systemd/system
systemctl mask --quiet --root / lxd.socket lxcfs.service dbus.service dbus.socket ldconfig.service kmod-static-nodes.service modprobe@.service \
	dev-hugepages.mount dev-mqueue.mount sys-fs-fuse-connections.mount sys-kernel-config.mount sys-kernel-debug.mount \
	sys-kernel-tracing.mount proc-sys-fs-binfmt_misc.automount systemd-binfmt.service systemd-journal-flush.service \
	systemd-modules-load.service systemd-random-seed.service systemd-remount-fs.service systemd-sysctl.service \
	systemd-sysusers.service systemd-tmpfiles-setup.service systemd-tmpfiles-setup-dev.service systemd-update-utmp.service \
	systemd-update-utmp-runlevel.service systemd-user-sessions.service
mkdir -p ../system-generators
for generator in /usr/lib/systemd/system-generators/*; do
	ln -s /dev/null "../system-generators/${generator##*/}"
done

cat >hardware.service <<'UNIT'
[Unit]
Before=network.target tokenjoin.service

[Service]
Type=oneshot
ExecStart=/opt/power/hardware.sh
UNIT
ln -s ../hardware.service multi-user.target.wants/

dpkg --force-unsafe-io --install /opt/power/tokenjoin.deb
# A renewal syncs, and would save what a cut is meant to lose.
systemctl disable --quiet --now --no-reload tokenjoin-renew.timer
mkdir -p /etc/tokenjoin
sync
/opt/power/hardware.sh
