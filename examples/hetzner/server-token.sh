#!/bin/bash
# Gives the Consul server NODE, at ADDRESS, a token for its own node. Secrets pass through pipes only.
set -euo pipefail

host=server.${DATACENTER:?}.consul
management=$(vault kv get -field=token "${VAULT_PATH:?}")

# put PATH BODY. It tries again while the server boots, or has yet to learn that ACLs are bootstrapped.
put() {
	for _ in {1..150}; do
		curl --silent --show-error --fail --max-time 20 --noproxy '*' --cacert "${CA_FILE:?}" --resolve "$host:8501:${ADDRESS:?}" \
			--header @<(printf 'X-Consul-Token: %s\n' "$management") \
			--request PUT --data @<(printf %s "$2") "https://$host:8501/v1/$1" && return
		sleep 2
	done
	echo "$NODE did not take the request: check operator_cidrs and its consul.service, then apply again" >&2
	return 1
}

request=$(jq -n '{Description: "server \(env.NODE)", NodeIdentities: [{NodeName: env.NODE, Datacenter: env.DATACENTER}]}')
token=$(put acl/token "$request" | jq -e '{Token: .SecretID}')
put agent/token/agent "$token"
