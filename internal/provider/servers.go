package provider

import (
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"
)

// setting is an attribute that takes the place of one of a server's environment variables.
type setting struct {
	name, variable string
	// hides is a variable that the server's client would prefer to this one.
	hides string
	// secret settings are for the provider block alone, which is never stored.
	secret bool
	// inline settings hold the content of the file that the variable names.
	inline bool
}

func (s setting) description() string {
	if s.inline {
		return "The content of " + s.variable + ", in place of that file."
	}
	return "In place of " + s.variable + "."
}

func serverSettings() map[string][]setting {
	withTLS := func(prefix string, own ...setting) []setting {
		return append(own,
			setting{name: "ca_file", variable: prefix + "_CACERT"},
			setting{name: "ca_pem", variable: prefix + "_CACERT", inline: true},
			setting{name: "tls_server_name", variable: prefix + "_TLS_SERVER_NAME"},
			setting{name: "client_cert_file", variable: prefix + "_CLIENT_CERT"},
			setting{name: "client_key_file", variable: prefix + "_CLIENT_KEY"})
	}
	return map[string][]setting{
		"lxd": {
			{name: "dir", variable: "LXD_DIR", hides: "LXD_SOCKET"},
			{name: "config_dir", variable: "LXD_CONF"},
		},
		"consul": withTLS("CONSUL",
			setting{name: "address", variable: "CONSUL_HTTP_ADDR"},
			setting{name: "token", variable: "CONSUL_HTTP_TOKEN", hides: "CONSUL_HTTP_TOKEN_FILE", secret: true}),
		"nomad": withTLS("NOMAD",
			setting{name: "address", variable: "NOMAD_ADDR"},
			setting{name: "region", variable: "NOMAD_REGION"}),
		"vault": withTLS("VAULT",
			setting{name: "address", variable: "VAULT_ADDR"},
			setting{name: "namespace", variable: "VAULT_NAMESPACE"},
			setting{name: "token", variable: "VAULT_TOKEN", secret: true}),
	}
}

// serverAttribute lets one resource reach another server than its provider's.
func serverAttribute(kind string) schema.SingleNestedAttribute {
	attributes := map[string]schema.Attribute{}
	for _, s := range serverSettings()[kind] {
		if !s.secret {
			attributes[s.name] = schema.StringAttribute{Optional: true, Description: s.description()}
		}
	}
	return schema.SingleNestedAttribute{Optional: true, Attributes: attributes, Description: "How to reach " + kind + ", over what the provider block says."}
}

// servers holds a block's settings, by kind of server.
type servers map[string]types.Object
