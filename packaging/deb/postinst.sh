#!/bin/sh
# The services are enabled and never started: the machine that builds an image must not join.
set -e

case $1 in
configure | abort-upgrade | abort-deconfigure | abort-remove)
	for unit in tokenjoin.service tokenjoin-redact.service tokenjoin-renew.timer; do
		# This holds on a first install, and not for a unit that the administrator has disabled.
		if deb-systemd-helper --quiet was-enabled "$unit"; then
			deb-systemd-helper enable "$unit" >/dev/null || true
		else
			deb-systemd-helper update-state "$unit" >/dev/null || true
		fi
	done
	# This one is opt-in. Its links are only noted, for a purge to remove.
	deb-systemd-helper update-state tokenjoin-sweep.timer >/dev/null || true
	if [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
		systemctl --system daemon-reload >/dev/null || true
		# Renewing spends no token, and a machine that joins now may not reboot before its credentials run out.
		deb-systemd-invoke start tokenjoin-renew.timer >/dev/null || true
	fi
	;;
esac
