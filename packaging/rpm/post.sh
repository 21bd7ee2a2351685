#!/bin/sh
# The services are enabled and never started: the machine that builds an image must not join.
command -v systemctl >/dev/null || exit 0
if [ "$1" -eq 1 ]; then
	systemctl --no-reload preset tokenjoin.service tokenjoin-redact.service tokenjoin-renew.timer tokenjoin-sweep.timer >/dev/null 2>&1 || true
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	# Renewing spends no token, and a machine that joins now may not reboot before its credentials run out.
	if systemctl --quiet is-enabled tokenjoin-renew.timer; then
		systemctl start tokenjoin-renew.timer || true
	fi
fi
