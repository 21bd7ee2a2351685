package lxd

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/canonical/lxd/shared/api"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
)

// issue makes e's token in the place of old's, if there is one. The entry comes first: it keeps other mints out,
// and lets a sweep clear up after one that died.
func (o *Operator) issue(ctx context.Context, t *trustStore, old, e *entry) (*voucher, error) {
	server := o.server.Environment
	if !o.listens() {
		return nil, o.notListening()
	}
	if old != nil && old.Operation != "" {
		after, err := o.end(ctx, t, old)
		if err != nil {
			return nil, err
		} else if len(after.admitted(old)) > 0 {
			return nil, errOvertaken
		}
	}
	if old != nil {
		e.Generation, e.Earlier = old.Generation, old.Earlier
		if old.Digest != "" {
			e.Earlier = slices.Concat(old.Earlier[max(0, len(old.Earlier)-3):], []string{old.Digest})
		}
	}
	e.Generation, e.ID = e.Generation+1, rand.Text()
	e.PID, e.Member = server.ServerPid, ""
	if server.ServerClustered {
		e.Member = server.ServerName
	}
	err := o.enter(ctx, old, e)
	// A mint that seemed dead may be slow. Only now is it sure to find our entry, and to give its token to nobody.
	if err == nil && old != nil && old.Operation == "" {
		_, err = o.cancel(ctx, t, old)
	}
	if err != nil {
		if !errors.Is(err, ErrNoRights) {
			o.abandon(ctx, e, false)
		}
		return nil, err
	}
	v, err := o.create(ctx, e)
	if err != nil {
		o.abandon(ctx, e, true)
		return nil, err
	}
	if old != nil {
		_ = o.strike(ctx, old) // if it stays, a sweep removes it
	}
	return v, nil
}

func (o *Operator) create(ctx context.Context, e *entry) (*voucher, error) {
	v := new(voucher)
	request := map[string]any{"name": e.Name, "type": api.CertificateTypeClient, "token": true, "restricted": e.Restricted, "projects": e.Projects}
	// Sent once: a second would make a second token.
	if err := o.once(ctx, http.MethodPost, "/1.0/certificates", request, v); says(err, "listening on network") {
		return nil, o.notListening()
	} else if err != nil {
		return nil, err
	}
	expires := e.Expires
	if limit := v.Metadata.Expires; !limit.IsZero() && limit.Before(expires) {
		expires = limit
		o.log.Warn("the token lasts only until " + stamp(limit) + ", by the server's core.remote_token_expiry")
	}
	err := o.amend(ctx, e, func(e *entry) {
		e.Operation, e.Digest, e.Minted, e.Expires = v.ID, v.Metadata.Secret.Digest(), v.Created, expires
	})
	if err != nil {
		return nil, err
	}
	_, err = o.leads(ctx, e)
	return v, err
}

// abandon takes back a mint that failed. asked says that it may have a token, which nobody has seen.
func (o *Operator) abandon(ctx context.Context, e *entry, asked bool) {
	ctx, cancel := operator.Cleanup(ctx)
	defer cancel()
	var err error
	if asked {
		var t *trustStore
		if t, err = o.readTrust(ctx); err == nil {
			_, err = o.cancel(ctx, t, e)
		}
	}
	if err == nil {
		err = o.strike(ctx, e)
	}
	if err != nil {
		o.log.Warn("what this mint made is left for `tokenjoin sweep`: " + err.Error())
		return
	}
	o.closeLedger(ctx)
}

// listens is also true of a server that does not say.
func (o *Operator) listens() bool {
	return len(o.server.Environment.Addresses) > 0 || o.server.Environment.ServerPid == 0
}

func (o *Operator) notListening() error {
	return fault.New(fault.Usage, "%w", ErrNotListening).Next("run `%s`", o.command("", "config", "set", o.at(""), "core.https_address", ":"+lxdapi.DefaultPort))
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
