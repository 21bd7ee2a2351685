#!/bin/bash
# Builds the packages and their checksums. The same source and settings give the same bytes.
#
#   DIST               where they go (dist)
#   ARCHES, FORMATS    which to build ("amd64 arm64", "deb rpm")
#   VERSION            as `git describe` prints it
#   SOURCE_DATE_EPOCH  the date of every file (that of the last commit)
#   MAINTAINER         NAME <ADDRESS>
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/debian.sh
. scripts/debian.sh
# shellcheck source=scripts/go-tool.sh
. scripts/go-tool.sh
umask 022
export LC_ALL=C TZ=UTC CGO_ENABLED=0 GOAMD64=v1 GOARM64=v8.0

# package_version turns $VERSION into one that dpkg and rpm accept, and put in the right order.
package_version() {
	local version=${VERSION#v} after=
	if [[ $version == *-dirty ]]; then
		version=${version%-dirty} after=.dirty
	fi
	if [[ $version =~ ^(.*)-([0-9]+)-(g[0-9a-f]+)$ ]]; then
		version=${BASH_REMATCH[1]} after=+${BASH_REMATCH[2]}.${BASH_REMATCH[3]}$after
	elif [[ ! $version =~ ^[0-9]+\. ]]; then
		after=+$(git rev-list --count HEAD 2>/dev/null || echo 0).g${version//[^0-9A-Za-z]/.}$after version=0.0.0
	fi
	echo "${version//-/\~}$after"
}

# notices prints the licence nearest to each package that is linked in. A module may hold several.
notices() {
	local root dir module file
	go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}|{{$.Dir}}{{end}}{{end}}' ./cmd/tokenjoin |
		while IFS='|' read -r module dir; do
			root=${module#* }
			until compgen -G "$dir/LICEN[CS]E*" || compgen -G "$dir/COPYING*" || [ "$dir" = "$root" ]; do
				dir=${dir%/*}
			done >/dev/null
			for file in "$dir"/{LICEN[CS]E,COPYING,NOTICE}*; do
				[ ! -f "$file" ] || echo "${module%% *}${file#"$root"} $file"
			done
		done | sort -u | while read -r module file; do
		printf '==== %s\n\n%s\n\n' "$module" "$(cat "$file")"
	done
	printf '==== Go\n\n%s\n' "$(cat "$(go env GOROOT)/LICENSE")"
}

VERSION=${VERSION:-$(git describe --tags --always --dirty 2>/dev/null || echo devel)}
if [ -z "${SOURCE_DATE_EPOCH:-}" ] && ! SOURCE_DATE_EPOCH=$(git log -1 --format=%ct); then
	echo "outside a git checkout, set SOURCE_DATE_EPOCH to the date of the source" >&2
	exit 2
fi
PACKAGE_VERSION=$(package_version)
MAINTAINER=${MAINTAINER:-tokenjoin maintainers <tokenjoin@users.noreply.github.com>}
export SOURCE_DATE_EPOCH PACKAGE_VERSION MAINTAINER

nfpm=$(from_go_module github.com/goreleaser/nfpm/v2/cmd/nfpm v2.48.0)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
ln -s "$PWD" "$stage/source"
mkdir "$stage/out"

go run -trimpath ./packaging/manual "$stage" "$PACKAGE_VERSION" "$(date -d "@$SOURCE_DATE_EPOCH" +%F)"
notices >"$stage/third-party-notices"
gzip -9n "$stage/tokenjoin.1" "$stage/third-party-notices"
cat >"$stage/changelog.yaml" <<EOF
- semver: "$PACKAGE_VERSION-1"
  date: $(date -d "@$SOURCE_DATE_EPOCH" +%FT%TZ)
  packager: '${MAINTAINER//\'/\'\'}'
  deb: {urgency: medium, distributions: [stable]}
  changes:
    - note: The changes are in the history of the source repository.
EOF

for arch in ${ARCHES:-amd64 arm64}; do
	GOOS=linux GOARCH=$arch go build -trimpath -buildvcs=false -ldflags "-s -w -X main.version=$VERSION" -o "$stage/tokenjoin" ./cmd/tokenjoin
	for format in ${FORMATS:-deb rpm}; do
		target=out
		[ "$format" != deb ] || target=out/tokenjoin_${PACKAGE_VERSION}_$arch.deb
		(cd "$stage" && ARCH=$arch "$nfpm" package --config source/nfpm.yaml --packager "$format" --target "$target" >/dev/null)
	done
done

dist=${DIST:-dist}
mkdir -p "$dist"
rm -f "$dist"/tokenjoin_*.deb "$dist"/tokenjoin-*.rpm
(cd "$stage/out" && sha256sum tokenjoin* >SHA256SUMS)
mv "$stage"/out/* "$dist"
cat "$dist/SHA256SUMS"
