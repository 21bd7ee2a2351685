#!/bin/bash
# Installs the C compiler that Go's race detector needs.
set -euo pipefail
# shellcheck source=scripts/debian.sh
. "$(dirname "$0")/debian.sh"

install_missing gcc libc6-dev
