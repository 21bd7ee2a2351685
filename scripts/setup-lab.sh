#!/bin/bash
# Fetches the named programs (default: all) for the tests in the lab. Does nothing when they are there.
set -euo pipefail
# shellcheck source=scripts/debian.sh
. "$(dirname "$0")/debian.sh"
# shellcheck source=scripts/conda.sh
. "$(dirname "$0")/conda.sh"

# Everything but libc comes along, so that the daemons run on Ubuntu as well.
runtime=(attr rsync squashfs-tools xz-utils liblxc1 libuv1 libsqlite3-0 libacl1 libattr1 libcap2 libudev1
	libseccomp2 libapparmor1 libselinux1 libpcre2-8-0 libssl3 liblz4-1 libpopt0 libxxhash0 libzstd1 liblzma5)

install_missing e2fsprogs iproute2 nftables
[ "$(id -u)" -eq 0 ] || install_missing uidmap

[ $# -gt 0 ] || set -- lxd incus consul vault nomad opentofu python release
for server; do
	case $server in
	lxd)
		unpack lxd bookworm lxd lxd-client libdqlite0 libraft2 "${runtime[@]}"
		;;
	incus)
		unpack incus "bookworm bookworm-backports" incus-base incus-client libcowsql0 libraft0 "${runtime[@]}"
		;;
	consul)
		# The last Debian release that has it.
		unpack consul bullseye consul
		;;
	vault)
		from_conda_forge vault 2.0.1
		;;
	nomad)
		from_conda_forge nomad 1.11.3
		;;
	opentofu)
		from_conda_forge opentofu 1.11.5
		;;
	python)
		# The one that RHEL 8's cloud-init runs on.
		from_conda_forge python 3.6.15
		;;
	release)
		"$(dirname "$0")/setup-release.sh"
		;;
	*)
		echo "usage: $0 [lxd] [incus] [consul] [vault] [nomad] [opentofu] [python] [release]" >&2
		exit 2
		;;
	esac
done
