package vault

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/connection"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// ErrDoubt means that a cancel's own unwrap got no answer, so that nobody can say who spent the ticket.
var ErrDoubt = errors.New("the ticket is spent, either by the machine or by a cancel whose reply was lost")

// lastCall is how long before its expiry a live ticket is given up. Once Vault has dropped it, nothing tells it
// from a spent one, and what it wrapped could no longer be revoked safely.
const lastCall = time.Second

// revokeTime leaves a cancel's caller time for its own cleaning up.
const revokeTime = 5 * time.Second

func (o *Operator) clusterID(ctx context.Context) (string, error) {
	var health hashi.Health
	err := o.conn.Retry(ctx, func() (err error) {
		if health, err = o.conn.API.Health(ctx); err == nil && health.Sealed {
			return fault.New(fault.Unreachable, "%w", hashi.ErrSealed).Next("unseal it with `vault operator unseal`, then run again")
		}
		return err
	})
	return health.ClusterID, err
}

// Track follows a ticket from [Operator.Mint].
func (o *Operator) Track(t *ticket.Ticket) operator.Tracker {
	k := &tracker{o: o, t: t}
	_ = json.Unmarshal(t.Extra, &k.extra) // then it names no cluster
	return k
}

type tracker struct {
	o     *Operator
	t     *ticket.Ticket
	extra ticket.VaultExtra

	// ended is what has become of the ticket, once that is known. Later, Vault could no longer say.
	ended operator.State
	// doubt is set once an unwrap of ours may have got through unanswered.
	doubt bool
}

func (k *tracker) as(token secret.Value) connection.Conn {
	conn := k.o.conn.As(token)
	conn.API.Realm = k.t.Realm
	return conn
}

// live asks Vault, which takes no rights, and sets ended if the ticket is gone. Another cluster's ticket is not sent.
func (k *tracker) live(ctx context.Context) (bool, error) {
	if k.ended != "" {
		return false, nil
	}
	if id, err := k.o.clusterID(ctx); err != nil {
		return false, err
	} else if id == "" || id != k.extra.Cluster {
		return false, k.o.conn.Foreign()
	}
	_, err := k.as(secret.Value{}).Call(ctx, http.MethodPost, "sys/wrapping/lookup", map[string]string{"token": k.t.Secret.Reveal()})
	switch {
	case !errors.Is(err, hashi.ErrUnknownWrapper):
		return err == nil, err
	case k.doubt:
		return false, fault.New(fault.Unreachable, "%w", ErrDoubt).Next("see `tokenjoin status` on the machine; what was wrapped is left as it is")
	// Before its expiry only an unwrap can have ended it. Afterwards Vault keeps no trace of one.
	case k.o.conn.API.Now().Before(k.t.Expires):
		k.ended = operator.Joined
	default:
		k.ended = operator.Expired
	}
	return false, nil
}

// State implements [operator.Tracker].
func (k *tracker) State(ctx context.Context) (operator.State, error) {
	if live, err := k.live(ctx); !live {
		return k.ended, err
	}
	if k.o.conn.API.Now().Before(k.t.Expires.Add(-lastCall)) {
		return operator.Pending, nil
	}
	return operator.Expired, nil
}

// Cancel implements [operator.Tracker]. It unwraps the ticket, which only one caller can do, so what it then
// revokes is certain to be held by no machine.
func (k *tracker) Cancel(ctx context.Context) (operator.State, error) {
	if live, err := k.live(ctx); !live {
		return k.ended, err
	}
	var won *hashi.Reply
	err := k.o.conn.Retry(ctx, func() (err error) {
		won, err = k.as(k.t.Secret).API.Call(ctx, http.MethodPost, "sys/wrapping/unwrap", nil)
		// Of two unwraps that overlap, the loser is told "internal error".
		k.doubt = k.doubt || fault.IsTemporary(err) && !errors.Is(err, hashi.ErrInternal)
		return err
	})
	if err != nil {
		if live, again := k.live(ctx); !live {
			return k.ended, again
		}
		return "", err
	}
	k.ended = operator.Expired
	k.revoke(ctx, won)
	return k.ended, nil
}

// revoke ends what a cancelled ticket wrapped. Its secret is forgotten either way, so a failure is only untidy.
func (k *tracker) revoke(ctx context.Context, won *hashi.Reply) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), revokeTime)
	defer cancel()
	var err error
	var command string
	own := k.as(k.o.conn.API.Token)
	switch {
	case won.Auth != nil:
		command = "vault token revoke -accessor " + won.Auth.Accessor
		if _, err = k.as(secret.New(won.Auth.ClientToken)).Call(ctx, http.MethodPost, "auth/token/revoke-self", nil); err != nil {
			// A token's role can keep the default policy from it.
			_, err = own.Call(ctx, http.MethodPost, "auth/token/revoke-accessor", map[string]string{"accessor": won.Auth.Accessor})
		}
	case k.extra.Holds() == ticket.WrapsAppRole:
		accessor, _ := hashi.Fields(won.Data)["secret_id_accessor"].(string)
		path := k.extra.CreationPath + "-accessor/destroy"
		command = "vault write " + path + " secret_id_accessor=" + accessor
		err = k.o.conn.Retry(ctx, func() error {
			_, err := own.API.Call(ctx, http.MethodPost, path, map[string]string{"secret_id_accessor": accessor})
			if errors.Is(err, hashi.ErrUnknownAccessor) { // it has expired, and Vault says so with a 500
				return nil
			}
			return err
		})
	case won.LeaseID != "":
		command = "vault lease revoke " + won.LeaseID
		_, err = own.Call(ctx, http.MethodPost, "sys/leases/revoke", map[string]string{"lease_id": won.LeaseID})
	}
	if err != nil {
		k.o.conn.Log.Warn("what the ticket wrapped is left, though nobody holds it: " + err.Error() + "; remove it with `" + command + "`")
	}
}
