#!/bin/sh
# The units are enabled and never started: the machine that builds an image must not join.
command -v systemctl >/dev/null || exit 0
if [ "$1" -eq 1 ]; then
	systemctl --no-reload preset tokenjoin.service tokenjoin-redact.service >/dev/null 2>&1 || true
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
