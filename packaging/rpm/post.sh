#!/bin/sh
# Python's folders are named for its version, so the package cannot list this file.
if site=$(/usr/bin/python3 -I -c 'import site; print(site.getsitepackages()[-1])' 2>/dev/null) && [ -d "$site" ]; then
	ln -sf /usr/lib/tokenjoin/cloud-init/tokenjoin.pth "$site/tokenjoin.pth" || true
fi

# The units are enabled and never started: the machine that builds an image must not join.
command -v systemctl >/dev/null || exit 0
if [ "$1" -eq 1 ]; then
	systemctl --no-reload preset tokenjoin.service tokenjoin-redact.service >/dev/null 2>&1 || true
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
