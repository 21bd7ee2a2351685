#!/bin/bash
# Installs ruff and mypy, and prints the folder that holds them.
set -euo pipefail
# shellcheck source=scripts/debian.sh
. "$(dirname "$0")/debian.sh"

ruff=0.16.9 mypy=2.3.0
dir=$cache/ruff-$ruff-mypy-$mypy
mkdir -p "$cache"
exec 9>"$dir.lock"
flock 9

if [ -x "$dir/bin/ruff" ] && [ -x "$dir/bin/mypy" ]; then
	:
elif command -v micromamba >/dev/null; then
	echo "installing ruff $ruff and mypy $mypy from conda-forge" >&2
	micromamba create --quiet --yes --prefix "$dir" --override-channels --channel conda-forge "ruff=$ruff" "mypy=$mypy" >&2
elif command -v ruff >/dev/null; then
	command -v mypy >/dev/null || install_missing mypy
	dir=$cache/python-lint-from-path
	mkdir -p "$dir/bin"
	ln -sf "$(command -v ruff)" "$(command -v mypy)" "$dir/bin"
else
	echo "Debian has no ruff: put micromamba, or ruff itself, on the PATH" >&2
	exit 1
fi
echo "$dir/bin"
