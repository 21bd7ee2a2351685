#!/bin/bash
# Makes a cluster's CAs, certificates and gossip keys, and puts them in Vault. Only the CAs' certificates stay here, in ca/.
# A secret that Vault has is kept, so a second run, or one on another machine, only fetches those certificates.
set -euo pipefail

name=${1:?usage: seed.sh NAME [KV_MOUNT]}
secrets=${2:-secret}/$name
public=$(cd "$(dirname "$0")" && pwd)/ca

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

has() { vault kv get "$secrets/$1" >/dev/null 2>&1; }
get() { vault kv get -field="$2" "$secrets/$1"; }
# If has was wrong, as when Vault was away, -cas=0 refuses to overwrite.
put() { vault kv put -cas=0 "$secrets/$1" "${@:2}" >/dev/null; }

if ! has ca; then
	consul tls ca create >/dev/null
	nomad tls ca create >/dev/null
	put ca consul_cert=@consul-agent-ca.pem consul_key=@consul-agent-ca-key.pem \
		nomad_cert=@nomad-agent-ca.pem nomad_key=@nomad-agent-ca-key.pem
fi
mkdir -p "$public"
for program in consul nomad; do
	get ca "${program}_cert" >"$program-agent-ca.pem"
	get ca "${program}_key" >"$program-agent-ca-key.pem"
	cp "$program-agent-ca.pem" "$public/$program.pem"
done

if ! has server; then
	consul tls cert create -server -dc "$name" >/dev/null
	nomad tls cert create -server >/dev/null
	for program in consul nomad; do
		head -c 32 /dev/urandom | base64 | tr -d '\n' >"$program.gossip"
	done
	put server consul_cert=@"$name-server-consul-0.pem" consul_key=@"$name-server-consul-0-key.pem" consul_gossip=@consul.gossip \
		nomad_cert=@global-server-nomad.pem nomad_key=@global-server-nomad-key.pem nomad_gossip=@nomad.gossip
fi

if ! has client; then
	nomad tls cert create -client >/dev/null
	put client nomad_cert=@global-client-nomad.pem nomad_key=@global-client-nomad-key.pem
fi
