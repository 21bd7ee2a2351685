package secret

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"strings"
)

// UUID writes 16 bytes as HashiCorp's servers write their secrets and ids.
func UUID(b []byte) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16])
}

// NewUUID returns a random one.
func NewUUID() Value {
	var b [16]byte
	_, _ = rand.Read(b[:]) // never fails
	return New(UUID(b[:]))
}

// IsUUID reports whether the secret has that form, in lower case.
func (v Value) IsUUID() bool {
	b, err := hex.DecodeString(strings.ReplaceAll(v.Reveal(), "-", ""))
	return err == nil && len(b) == 16 && UUID(b) == v.Reveal()
}

// Equal reports whether two secrets are the same text.
func (v Value) Equal(other Value) bool { return v.Reveal() == other.Reveal() }
