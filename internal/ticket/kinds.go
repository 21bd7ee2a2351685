package ticket

import "strings"

// This file holds each kind's modes and its Extra. The JSON forms are part of the ticket and journal formats.

// ConsulAutoConfig is the mode of a Consul ticket whose secret is an intro JWT. The other kind has no mode.
const ConsulAutoConfig = "auto-config"

// ConsulExtra is the Extra of a Consul ticket.
type ConsulExtra struct {
	// Join and Domain are what an auto_config agent needs before it can ask for the rest.
	Join   []string `json:"join,omitempty"`
	Domain string   `json:"domain,omitempty"`
	// Cluster says which cluster minted the ticket.
	Cluster string `json:"cluster,omitempty"`
	// OwnCertificate is set if the servers want a client certificate for RPC, and the ticket gets the agent none.
	OwnCertificate bool `json:"own_certificate,omitempty"`
}

// VaultExtra is the Extra of a Vault ticket.
type VaultExtra struct {
	Wrapping
	Cluster string `json:"cluster,omitempty"`
	// Uses is the role's limit on the requests of a token, where it has one and the operator could read it.
	Uses int `json:"uses,omitempty"`
}

// Wrapping describes a Vault wrapping token.
type Wrapping struct {
	CreationPath string `json:"path"`
	RoleID       string `json:"role_id,omitempty"`
}

// What a wrapping token holds.
const (
	WrapsToken   = "token"
	WrapsAppRole = "approle"
	WrapsKV      = "kv"
)

// Holds tells what is wrapped from the request that made it.
func (w Wrapping) Holds() string {
	switch {
	case !strings.HasPrefix(w.CreationPath, "auth/"):
		return WrapsKV
	case strings.HasSuffix(w.CreationPath, "secret-id") && w.AppRoleMount() != "":
		return WrapsAppRole
	}
	return WrapsToken
}

// AppRoleMount finds auth/MOUNT in auth/MOUNT/role/NAME/secret-id.
func (w Wrapping) AppRoleMount() string {
	return w.CreationPath[:max(strings.LastIndex(w.CreationPath, "/role/"), 0)]
}

// The modes of a Nomad ticket.
const (
	NomadOneTime = "one-time"
	NomadClient  = "client"
	// NomadReceipt is a one-time token that must be confirmed. It is a mode so that an older guest refuses it: that
	// one would not confirm it, and a sweep would delete the token that it is using. Package nomadvar has its Extra.
	NomadReceipt = "one-time+receipt"
)

// NomadCluster is what a Nomad client needs beside its JWT.
type NomadCluster struct {
	// Servers are RPC addresses.
	Servers []string `json:"servers,omitempty"`
	TLS     bool     `json:"tls,omitempty"`
}

// NomadClientExtra is the Extra of a Nomad client's ticket.
type NomadClientExtra struct {
	NomadCluster
	// After is the index at which the newest node of that name had registered before the mint, or 0.
	After *uint64 `json:"after,omitempty"`
}

// NomadClaims are those of an introduction token, or of the identity that a registered node is given.
type NomadClaims struct {
	// Subject is KIND:REGION:POOL:NODE:default.
	Subject string `json:"sub"`
	Issued  int64  `json:"iat"`
	Expiry  int64  `json:"exp"`
	Node    string `json:"nomad_node_name"`
	NodeID  string `json:"nomad_node_id"`
	Pool    string `json:"nomad_node_pool"`
	// KeyID names the key that signed the JWT.
	KeyID string `json:"-"`
}

// ReadNomadClaims does not verify them. It gives none for text that is not a JWT.
func ReadNomadClaims(jwt string) (c NomadClaims) {
	keyID, _ := DecodeJWT(jwt, &c)
	c.KeyID = keyID
	return c
}

// Introduces reports whether the JWT is a client introduction token.
func (c NomadClaims) Introduces() bool { return strings.HasPrefix(c.Subject, "node-introduction:") }

// Region is the one that issued the JWT.
func (c NomadClaims) Region() string {
	_, rest, _ := strings.Cut(c.Subject, ":")
	region, _, _ := strings.Cut(rest, ":")
	return region
}
