#!/bin/bash
# Builds the released tokenjoin and its provider from this repository's history, for test/compat.
# Does nothing when they are there.
set -euo pipefail
# shellcheck source=scripts/debian.sh
. "$(dirname "$0")/debian.sh"
cd "$(dirname "$0")/.."

commit=$(cat test/compat/released-commit)
folder=$cache/release/$commit
mkdir -p "$cache/release"
exec 9>"$cache/release.lock"
flock 9
[ ! -d "$folder" ] || exit 0

install_missing git
if ! git cat-file -e "$commit^{commit}"; then
	echo "test/compat builds the released commit $commit, which this copy of the repository lacks." >&2
	echo "In a shallow clone, run 'git fetch --unshallow'. In a copy without history, use a full clone." >&2
	exit 1
fi

echo "building the released commit into $folder" >&2
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir "$work/source" "$work/built"
git archive "$commit" | tar -x -C "$work/source"
CGO_ENABLED=0 go -C "$work/source" build -trimpath -buildvcs=false -ldflags "-s -w -X main.version=${commit:0:7}" \
	-o "$work/built/" ./cmd/tokenjoin ./cmd/terraform-provider-tokenjoin
mv "$work/built" "$folder"
