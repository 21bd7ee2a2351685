// Package consulkv keeps what a Consul ticket grants in Consul's KV store, sealed, for one machine to claim.
package consulkv

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// ErrTampered means that a ticket's entry is not what was sealed for it.
var ErrTampered = errors.New("the ticket's entry in Consul has been altered")

// Prefix is where the entries are. A ticket's ACL token reaches only its own two keys there.
const Prefix = "tokenjoin/tickets/"

// ID names a ticket's keys and policy. It is not secret.
type ID string

// Folder holds the ticket's two keys.
func (id ID) Folder() string { return Prefix + string(id) + "/" }

// SealedKey holds the sealed [Grant].
func (id ID) SealedKey() string { return id.Folder() + "sealed" }

// ClaimKey holds the claim of the machine that spent the ticket.
func (id ID) ClaimKey() string { return id.Folder() + "claim" }

// Policy is the name of the policy that gives the ticket those keys.
func (id ID) Policy() string { return "tokenjoin-ticket-" + string(id) }

// NewSecret makes the secret of a ticket.
func NewSecret() secret.Value {
	seed := make([]byte, 24)
	_, _ = rand.Read(seed) // never fails
	return secret.New(string(seed))
}

// derive makes independent values from a ticket's one secret. Consul learns the id and the ACL secret, and
// from those neither it nor a snapshot of it can get the key.
func derive(t *ticket.Ticket, purpose string, size int) []byte {
	// This fails only on a huge size.
	value, _ := hkdf.Key(sha256.New, []byte(t.Secret.Reveal()), nil, "tokenjoin consul "+purpose, size)
	return value
}

// IDOf returns a ticket's id.
func IDOf(t *ticket.Ticket) ID { return ID(hex.EncodeToString(derive(t, "id", 12))) }

// TicketSecret is the secret of the short-lived ACL token that a ticket stands for.
func TicketSecret(t *ticket.Ticket) secret.Value {
	return secret.New(secret.UUID(derive(t, "acl", 16)))
}

// Grant is what an agent needs to be a member. Its JSON form is part of the ticket and state formats.
type Grant struct {
	Node       string `json:"node"`
	Datacenter string `json:"datacenter"`
	Token      string `json:"token,omitempty"`
	Accessor   string `json:"accessor,omitempty"`
	CA         string `json:"ca,omitempty"`
	GossipKey  string `json:"gossip_key,omitempty"`
	// Join are the servers' gossip addresses, or for auto_config their RPC addresses.
	Join []string `json:"join,omitempty"`
	// Domain is empty for Consul's default.
	Domain      string `json:"domain,omitempty"`
	AutoEncrypt bool   `json:"auto_encrypt,omitempty"`
	// AnyServerName is set for a cluster whose own agents do not check for server.DATACENTER.DOMAIN.
	AnyServerName bool `json:"any_server_name,omitempty"`
	// PlainRPC is set for a cluster whose agents do not speak TLS to its servers.
	PlainRPC bool `json:"plain_rpc,omitempty"`
}

func sealer(t *ticket.Ticket) (cipher.AEAD, error) {
	block, err := aes.NewCipher(derive(t, "seal", 32))
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Seal encrypts a grant for the holder of a ticket.
func Seal(t *ticket.Ticket, g Grant) ([]byte, error) {
	aead, err := sealer(t)
	if err != nil {
		return nil, err
	}
	plain, err := json.Marshal(g)
	return aead.Seal(nil, nil, plain, nil), err
}

func unseal(t *ticket.Ticket, sealed []byte) (g *Grant, err error) {
	aead, err := sealer(t)
	if err != nil {
		return nil, err
	}
	plain, err := aead.Open(nil, nil, sealed, nil)
	if err != nil || json.Unmarshal(plain, &g) != nil || g == nil {
		return nil, ErrTampered
	}
	return g, nil
}

// ErrGossipKey means that a file does not hold a gossip key.
var ErrGossipKey = errors.New("does not hold a gossip key")

// ParseGossipKey reads the content of the file at path.
func ParseGossipKey(path string, data []byte) (string, error) {
	key := paste.Token(string(data))
	raw, err := base64.StdEncoding.DecodeString(key)
	if err != nil || len(raw) != 16 && len(raw) != 24 && len(raw) != 32 {
		return "", fault.New(fault.Usage, "%s %w", path, ErrGossipKey).
			Next("put the servers' `encrypt` value in it, as `consul keygen` printed it")
	}
	return key, nil
}
