# shellcheck shell=bash
# Fetches programs that Debian does not package. Source this file after debian.sh.

# from_conda_forge NAME VERSION: installs the package so that its program is $cache/NAME/bin/NAME.
from_conda_forge() (
	name=$1 wanted="$1=$2"
	mkdir -p "${cache:?}"
	exec 9>"$cache/$name.lock"
	flock 9
	[ "$(cat "$cache/$name/.packages" 2>/dev/null)" != "$wanted" ] || exit 0

	if ! command -v micromamba >/dev/null; then
		echo "$name $2 comes from conda-forge, and micromamba is missing: install micromamba, put it on PATH, and run this again" >&2
		exit 1
	fi
	echo "installing $name $2 into $cache/$name" >&2
	# An environment cannot be moved, so it is made in place and marked once it is whole.
	rm -rf "${cache:?}/$name"
	micromamba create --quiet --yes --prefix "$cache/$name" --override-channels --channel conda-forge "$wanted" >&2 || exit
	echo "$wanted" >"$cache/$name/.packages"
)
