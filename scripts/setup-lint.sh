#!/bin/bash
# Installs the linters, and prints the path of golangci-lint.
set -euo pipefail
# shellcheck source=scripts/debian.sh
. "$(dirname "$0")/debian.sh"

command -v shellcheck >/dev/null || install_missing shellcheck

# golangci-lint reads only code as new as the Go that built it, so it is built here.
version=v2.15.0
dir=$cache/golangci-lint-$version-$(go env GOVERSION)
mkdir -p "$dir"
exec 9>"$dir/lock"
flock 9
if [ ! -x "$dir/golangci-lint" ]; then
	echo "building golangci-lint $version, which takes a few minutes the first time" >&2
	GOBIN=$dir go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$version"
fi
echo "$dir/golangci-lint"
