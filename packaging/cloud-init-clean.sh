#!/bin/sh
# `cloud-init clean` runs this. It stays behind when the package is removed but not purged.
[ -x /usr/bin/tokenjoin ] || exit 0
exec /usr/bin/tokenjoin reset
