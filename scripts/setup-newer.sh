#!/bin/bash
# Makes a folder for "make test SERVERS=DIR" with Incus 7, and Terraform in OpenTofu's place. Prints the folder.
set -euo pipefail
# shellcheck source=scripts/debian.sh
. "$(dirname "$0")/debian.sh"
# shellcheck source=scripts/conda.sh
. "$(dirname "$0")/conda.sh"

dir=$cache/newer
mkdir -p "$dir/opentofu/bin"
from_conda_forge terraform 1.15
ln -sf "$cache/terraform/bin/terraform" "$dir/opentofu/bin/tofu"

# Incus 7 needs a newer libc than the machine may have. So it gets its own, where the programs that it starts do not
# look for one.
install_missing patchelf
unpack incus-7 "trixie trixie-backports" incus-base/trixie-backports incus-client/trixie-backports libc6 liblxc1t64 \
	libcowsql0 libraft0 libuv1t64 libsqlite3-0 libacl1 libcap2 libudev1 libseccomp2 libapparmor1 libselinux1 \
	libpcre2-8-0 libdbus-1-3 libsystemd0 liblz4-1 libxxhash0 libgcc-s1
unpack incus-7-tools bookworm attr rsync squashfs-tools xz-utils libattr1 libacl1 libpopt0 libxxhash0 libzstd1 \
	liblz4-1 libssl3 liblzma5 liblzo2-2
root=$cache/incus-7
if [ ! -e "$root/.patched" ]; then
	mv "$root"/usr/lib/*-linux-* "$root/own"
	for program in "$root/usr/libexec/incus/incusd" "$root/usr/bin/incus"; do
		patchelf --set-interpreter "$(echo "$root"/own/ld-linux*)" --force-rpath --set-rpath "$root/own" "$program"
	done
	cp -a "$cache/incus-7-tools/usr" "$root"
	touch "$root/.patched"
fi
ln -sfn "$root" "$dir/incus"
echo "$dir"
