package machine

import (
	"errors"
	"os/user"
	"strconv"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// ErrNoAccount means that a user or group does not exist.
var ErrNoAccount = errors.New("does not exist on this machine")

// Account is a user who is to own files.
type Account struct {
	disk.Owner
	// Home is empty for a numeric id that has no entry in /etc/passwd.
	Home string
}

// LookupAccount resolves USER or USER:GROUP, each a name or a number.
func LookupAccount(owner string) (Account, error) {
	name, group, _ := strings.Cut(owner, ":")
	var account Account
	id, numeric := number(name)
	lookup := user.Lookup
	if numeric {
		lookup = user.LookupId
	}
	if u, err := lookup(name); err == nil {
		account.UID, _ = number(u.Uid)
		account.GID, _ = number(u.Gid)
		account.Home = u.HomeDir
	} else if numeric {
		account.UID, account.GID = id, id
	} else {
		return account, noAccount("user", name, "/etc/passwd")
	}
	if group == "" {
		return account, nil
	}
	if account.GID, numeric = number(group); !numeric {
		g, err := user.LookupGroup(group)
		if err != nil {
			return account, noAccount("group", group, "/etc/group")
		}
		account.GID, _ = number(g.Gid)
	}
	return account, nil
}

// number refuses 2^32-1, which chown takes for "leave it as it is".
func number(text string) (int, bool) {
	n, err := strconv.ParseUint(text, 10, 32)
	return int(n), err == nil && n != 1<<32-1
}

func noAccount(what, name, file string) error {
	return fault.New(fault.Usage, "owner: the %s %q %w", what, name, ErrNoAccount).
		Next("create the %s first, or give its number; only %s is searched", what, file)
}
