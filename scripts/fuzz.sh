#!/bin/bash
# Usage: scripts/fuzz.sh [TIME [PATTERN]]
#
# Runs every fuzz target whose "PACKAGE NAME" matches PATTERN for TIME each, with $FUZZ_WORKERS workers. An input
# that fails is saved under its package's testdata/fuzz, where `go test` runs it from then on.
set -euo pipefail
cd "$(dirname "$0")/.."

time=${1:-20s}
pattern=${2:-.}

mapfile -t targets < <(
	grep -rEo --include='*_test.go' '^func Fuzz[[:alnum:]_]*' cmd internal |
		sed -E 's|^(.*)/[^/]*:func |./\1 |' | sort | grep -E -- "$pattern"
)
if [ ${#targets[@]} -eq 0 ]; then
	echo "no fuzz target matches $pattern" >&2
	exit 2
fi

failed=0
for target in "${targets[@]}"; do
	# Shrinking each new input may otherwise take a minute, which is all the time there is.
	if output=$(go test "${target% *}" -run '^$' -fuzz "^${target#* }\$" -fuzztime "$time" -fuzzminimizetime 20x \
		-parallel "${FUZZ_WORKERS:-$(nproc)}" 2>&1); then
		echo "ok   $target, $(grep -Eo 'execs: [0-9]+' <<<"$output" | tail -n 1)"
	else
		echo "FAIL $target"
		grep -v '^fuzz: elapsed' <<<"$output"
		failed=1
	fi
done
exit $failed
