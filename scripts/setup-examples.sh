#!/bin/bash
# Fetches the providers with which test/tofu checks the examples. Does nothing when they are there.
set -euo pipefail
# shellcheck source=scripts/debian.sh
. "$(dirname "$0")/debian.sh"
# shellcheck source=scripts/conda.sh
. "$(dirname "$0")/conda.sh"

install_missing curl jq
from_conda_forge terraform-provider-aws 6.46.0
from_conda_forge terraform-provider-vault 5.9.0

# conda-forge lacks this one. "go install" would ask for a list of versions, which not every module proxy gives.
version=v1.68.0
folder=$cache/terraform-provider-hcloud
program=$folder/terraform-provider-hcloud_$version
if [ ! -x "$program" ]; then
	echo "building $program" >&2
	source=$(go -C / mod download -json "github.com/hetznercloud/terraform-provider-hcloud@$version" | jq -er '.Dir // error(.Error)')
	rm -rf "$folder"
	go -C "$source" build -o "$folder/partial" .
	mv "$folder/partial" "$program"
fi
