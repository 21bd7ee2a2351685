package consul

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"

	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// ErrTampered means that a ticket's entry is not what was sealed for it.
var ErrTampered = errors.New("the ticket's entry in Consul has been altered")

// Where tickets live in the KV store. A ticket's ACL token reaches only its own two keys under ticketsPrefix.
const (
	ticketsPrefix = "tokenjoin/tickets/"
	recordsPrefix = "tokenjoin/records/"
)

const seedSize = 24

// ticketID names a ticket's keys and policy.
type ticketID string

func (id ticketID) folder() string { return ticketsPrefix + string(id) + "/" }
func (id ticketID) sealed() string { return id.folder() + "sealed" }
func (id ticketID) claim() string  { return id.folder() + "claim" }
func (id ticketID) policy() string { return "tokenjoin-ticket-" + string(id) }

// derive makes independent values from a ticket's one secret. Consul learns the id and the ACL secret, and
// from those neither it nor a snapshot of it can get the key.
func derive(t *ticket.Ticket, purpose string, size int) []byte {
	value, _ := hkdf.Key(sha256.New, []byte(t.Secret.Reveal()), nil, "tokenjoin consul "+purpose, size) // fails only on a huge size
	return value
}

func idOf(t *ticket.Ticket) ticketID { return ticketID(hex.EncodeToString(derive(t, "id", 12))) }

// TicketSecret is the secret of the short-lived ACL token that a ticket stands for.
func TicketSecret(t *ticket.Ticket) secret.Value {
	return secret.New(secret.UUID(derive(t, "acl", 16)))
}

func random(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.Read(b) // never fails
	return b
}

func newUUID() string { return secret.NewUUID().Reveal() }

// grant is what an agent needs to be a member. Its JSON form is part of the ticket and state formats.
type grant struct {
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

func seal(t *ticket.Ticket, g grant) ([]byte, error) {
	aead, err := sealer(t)
	if err != nil {
		return nil, err
	}
	plain, err := json.Marshal(g)
	return aead.Seal(nil, nil, plain, nil), err
}

func unseal(t *ticket.Ticket, sealed []byte) (g grant, err error) {
	aead, err := sealer(t)
	if err != nil {
		return g, err
	}
	plain, err := aead.Open(nil, nil, sealed, nil)
	if err != nil || json.Unmarshal(plain, &g) != nil {
		return g, ErrTampered
	}
	return g, nil
}
