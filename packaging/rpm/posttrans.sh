#!/bin/sh
# Python's folders are named for its version, so the package cannot list this file. Python may arrive in the
# same transaction, so the link is made at its end.
python=/usr/libexec/platform-python # RHEL 8's cloud-init runs on this one
[ -x "$python" ] || python=/usr/bin/python3
for site in $("$python" -I -c 'import site; print(*site.getsitepackages()[::-1])' 2>/dev/null); do
	if [ -d "$site" ] && [ "${site#/usr/lib}" != "$site" ]; then
		ln -sf /usr/lib/tokenjoin/cloud-init/tokenjoin.pth "$site/tokenjoin.pth" || true
		break
	fi
done
