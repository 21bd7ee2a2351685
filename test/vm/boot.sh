#!/bin/bash
# Runs the guest until it powers off or this process is killed.
#
#   boot.sh GUEST_FOLDER DISK CONSOLE_LOG [KERNEL_ARGUMENT...] [-- QEMU_ARGUMENT...]
#
# Stdin and stdout are the agent's serial port, and the guest's only link to
# the outside: it has no vsock device, and no network card unless it is given one.
set -euo pipefail

guest=$1 disk=$2 console=$3
shift 3

# KVM is not probed for: on some nested machines it opens, and then hangs the
# guest's kernel.
accel=${TOKENJOIN_VM_ACCEL:-tcg}
case $accel in
tcg | kvm) ;;
*) echo "TOKENJOIN_VM_ACCEL must be tcg or kvm" >&2 && exit 2 ;;
esac

kernel=(
	root=/dev/vda rootfstype=btrfs rootflags=noatime rw console=ttyS0 quiet panic=-1
	# These cost much under emulation, and no test depends on them.
	mitigations=off apparmor=0 audit=0 init_on_alloc=0 cryptomgr.notests norandmaps
	# The check of the timer fails at random on a busy machine.
	no_timer_check
)
while [ $# -gt 0 ]; do
	argument=$1
	shift
	[ "$argument" != -- ] || break
	kernel+=("$argument")
done

# Network namespaces do not cover vsock, so its devices are hidden as well.
# shellcheck disable=SC2016 # The inner shell expands these.
hide_vsock='for d in /dev/vsock /dev/vhost-vsock; do [ ! -e $d ] || mount --bind /dev/null $d; done; exec "$@"'

# QEMU hands a forwarded connection to its command over the namespace's own loopback.
loopback=
[[ $* != *guestfwd=* ]] || loopback='ip link set lo up;'

# With cache=unsafe a flush still reaches this machine's page cache, so what the
# guest synced survives when QEMU is killed.
exec unshare --map-root-user --net --mount --ipc --pid --fork --kill-child --mount-proc \
	sh -ec "$loopback $hide_vsock" sh \
	qemu-system-x86_64 -nodefaults -no-user-config -no-reboot -display none -nic none -sandbox on \
	-machine q35,sata=off,smbus=off -accel "$accel" -cpu qemu64,+rdrand -smp 2 -m 2G \
	-kernel "$guest/vmlinuz" -initrd "$guest/initrd" -append "${kernel[*]}" \
	-drive "file=${disk//,/,,},format=qcow2,if=virtio,cache=unsafe" \
	-serial "file:$console" \
	-chardev stdio,id=agent,signal=off -device virtio-serial-pci,max_ports=2 -device virtserialport,chardev=agent "$@"
