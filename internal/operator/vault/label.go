package vault

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

// ErrName is for a name that a machine cannot be given.
var ErrName = errors.New("cannot be a machine's name")

// displayName is that of every token that mint makes. Vault shows it after "token-".
const displayName = "tokenjoin"

// label is what mint puts in the metadata of a token or a secret id. Vault copies a secret id's to the token of each
// login with it. Its JSON form is a stored format.
type label struct {
	Name string `json:"tokenjoin_name"`
	// ID is random, and tells the tickets of one name apart.
	ID       string `json:"tokenjoin_id"`
	Instance string `json:"tokenjoin_instance,omitempty"`
	// TTL is the ticket's, in seconds.
	TTL int `json:"tokenjoin_ticket_ttl,string"`
}

func newLabel(req MintRequest) label {
	l := label{Name: req.Name, ID: strings.ToLower(rand.Text()), Instance: req.Instance, TTL: int(req.TTL.Seconds())}
	if l.Name == "" {
		l.Name = l.Instance[strings.LastIndex(l.Instance, "/")+1:]
	}
	if l.Name == "" {
		l.Name = "machine-" + l.ID[:8]
	}
	return l
}

// readLabel gives an empty label for metadata that is not mint's.
func readLabel(metadata json.RawMessage) (l label) {
	if json.Unmarshal(metadata, &l) != nil || l.ID == "" || l.Name == "" {
		return label{}
	}
	return l
}

func checkName(name string) error {
	const longest = 128
	odd := func(r rune) bool { return r == ' ' || r == utf8.RuneError || !unicode.IsPrint(r) }
	if len(name) > longest || strings.HasPrefix(name, "-") || strings.ContainsFunc(name, odd) {
		return fault.New(fault.Usage, "%s %w", setting.ClientName, ErrName).
			Next("use up to %d printable characters, with no space and no '-' at the start", longest)
	}
	return nil
}

// wrapLabelled has Vault make and wrap a token or a secret id, and returns the name under which it is listed. A policy
// can allow the request and not its metadata, and then the machine goes without.
func (o *Operator) wrapLabelled(
	ctx context.Context, req MintRequest, path string, body object,
) (r *hashi.Reply, name string, err error) {
	key := "meta"
	if req.AppRole != "" {
		key = "metadata"
	}
	labelled := func() any {
		l, with := newLabel(req), maps.Clone(body) // a request whose reply was lost has used up its label's id
		if name, with[key] = l.Name, l; req.AppRole != "" {
			text, _ := json.Marshal(l) // it holds only text and a number
			with[key] = string(text)
		}
		return with
	}
	if r, err = o.wrap(ctx, req, http.MethodPost, path, labelled); !errors.Is(err, hashi.ErrDenied) {
		return r, name, err
	}
	if r, err = o.wrap(ctx, req, http.MethodPost, path, func() any { return body }); err != nil {
		return nil, "", err
	}
	fault.Warn(o.conn.Log, "the machine has no name in Vault: your policy does not allow the parameter %s on %s",
		key, path)
	return r, r.WrapInfo.WrappedAccessor, nil
}
