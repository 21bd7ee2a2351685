#!/bin/sh
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	# After an upgrade, a watcher that is running would otherwise stay the old program.
	[ "$1" -eq 0 ] || systemctl --no-block try-restart tokenjoin-watch.service || true
fi
