#!/bin/sh
# Python's folders are named for its version, so the package cannot list this file. Python may arrive in the
# same transaction, so the link is made at its end.
for site in $(/usr/bin/python3 -I -c 'import site; print(*site.getsitepackages()[::-1])' 2>/dev/null); do
	if [ -d "$site" ] && [ "${site#/usr/lib}" != "$site" ]; then
		ln -sf /usr/lib/tokenjoin/cloud-init/tokenjoin.pth "$site/tokenjoin.pth" || true
		break
	fi
done
