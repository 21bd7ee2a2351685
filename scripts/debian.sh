# shellcheck shell=bash
# Functions that fetch Debian's packages for the tests. Source this file.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/tokenjoin

as_root() {
	if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# install_missing PACKAGE...: installs those of the machine's own packages that it lacks.
install_missing() {
	local package missing=()
	for package; do
		if [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" != installed ]; then
			missing+=("$package")
		fi
	done
	[ ${#missing[@]} -gt 0 ] || return 0

	echo "installing ${missing[*]}" >&2
	# One unreachable third-party source must not stop the install.
	as_root apt-get -qq update >&2 || true
	as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=300 \
		--no-install-recommends install "${missing[@]}" >&2
}

configured_mirror() {
	# shellcheck disable=SC2016 # apt expands these fields, not the shell.
	apt-get indextargets --format '$(LABEL)|$(REPO_URI)' | awk -F'|' '$1 == "Debian" && !seen++ { print $2 }'
}

# debian_mirror prints $DEBIAN_MIRROR, or else the Debian mirror that the machine uses.
# Ubuntu has none, so there it prints the one that debootstrap would choose.
debian_mirror() {
	local mirror=${DEBIAN_MIRROR:-$(configured_mirror)}
	if [ -z "$mirror" ]; then
		as_root apt-get -qq update >&2 || true
		mirror=$(configured_mirror)
	fi
	if [ -z "$mirror" ]; then
		install_missing debootstrap
		mirror=$(sed -n 's/^DEF_MIRROR="\(.*debian.*\)"$/\1/p' /usr/sbin/debootstrap)
	fi
	if [ -z "$mirror" ]; then
		echo "no Debian mirror found; set DEBIAN_MIRROR" >&2
		return 1
	fi
	echo "$mirror"
}

# unpack NAME "SUITE..." PACKAGE...: unpacks the packages into $cache/NAME.
# No maintainer script runs, so the machine gains no daemon, user or unit.
unpack() (
	name=$1 suites=$2
	shift 2
	wanted="$suites: $*"
	mkdir -p "$cache"
	exec 9>"$cache/$name.lock"
	flock 9
	[ "$(cat "$cache/$name/.packages" 2>/dev/null)" != "$wanted" ] || exit 0

	echo "unpacking $name into $cache/$name" >&2
	install_missing debian-archive-keyring
	mirror=$(debian_mirror)
	work=$(mktemp -d "$cache/$name.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	cd "$work" || exit
	mkdir -p lists/partial cache/archives/partial root
	for suite in $suites; do
		echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
	done >sources.list

	apt=(apt-get -qq -o "Dir::Etc::sourcelist=$work/sources.list" -o Dir::Etc::sourceparts=-
		-o Dir::Etc::preferencesparts=/dev/null -o "Dir::State::lists=$work/lists" -o Dir::State::status=/dev/null
		-o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")
	"${apt[@]}" update
	"${apt[@]}" download "$@"
	for deb in ./*.deb; do
		dpkg-deb -x "$deb" root
	done
	echo "$wanted" >root/.packages
	rm -rf "${cache:?}/$name"
	mv root "$cache/$name"
)
