# shellcheck shell=bash
# Builds programs from Go modules. Source this file after debian.sh.

# from_go_module PACKAGE VERSION: prints the path of the program. It is kept apart for each Go, since that decides
# what code a linter can read, and which bytes a packager's compressors write.
from_go_module() (
	name=${1##*/}
	dir=${cache:?}/$name-$2-$(go env GOVERSION)
	mkdir -p "$dir"
	exec 9>"$dir/lock"
	flock 9
	if [ ! -x "$dir/$name" ]; then
		echo "building $name $2, which can take a few minutes" >&2
		GOBIN=$dir go install "$1@$2" || exit
	fi
	echo "$dir/$name"
)
