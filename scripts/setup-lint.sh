#!/bin/bash
# Installs the linters, and prints the path of golangci-lint.
set -euo pipefail
# shellcheck source=scripts/debian.sh
. "$(dirname "$0")/debian.sh"
# shellcheck source=scripts/go-tool.sh
. "$(dirname "$0")/go-tool.sh"

command -v shellcheck >/dev/null || install_missing shellcheck

from_go_module github.com/golangci/golangci-lint/v2/cmd/golangci-lint v2.15.0
