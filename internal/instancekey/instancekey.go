// Package instancekey names the keys of an LXD instance in which an operator leaves tokens for a guest.
package instancekey

import "github.com/tokenjoin/tokenjoin/internal/config"

// The keys that tokenjoin reads.
const (
	Prefix = "user.tokenjoin."
	Config = Prefix + "config"
)

// Key returns the key for a join's token.
func Key(name string) string {
	if name == config.DefaultJoin {
		return Prefix + "token"
	}
	return Prefix + name + ".token"
}

// Join returns the join whose token belongs in key.
func Join(key string) (name string, ok bool) { return config.JoinOf(key, Prefix, ".") }
