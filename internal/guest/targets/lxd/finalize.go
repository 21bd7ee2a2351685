package lxd

import (
	"context"
	"errors"
	"net/http"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
)

// Finalize implements [target.Credential].
func (c *credential) Finalize(ctx context.Context) error {
	if err := c.reconnect(ctx); err != nil {
		return err
	}
	if c.member.Spare {
		if err := c.cancelSpare(ctx); err != nil {
			return err
		}
	}
	return c.finalizeProject(ctx)
}

// cancelSpare cancels a token that was not needed.
func (c *credential) cancelSpare(ctx context.Context) error {
	if c.token == nil {
		c.grant.Notes = append(c.grant.Notes, "the token was gone before it could be cancelled; "+
			"look for it in `lxc config trust list-tokens` on the host")
		return nil
	}
	if c.token.Identity() {
		return c.cancelIdentity(ctx)
	}
	// Every version cancels a token before it looks at the client's certificate. Offered with none, the token
	// is therefore used up and lets nobody in. That takes no rights, which a restricted client would lack.
	anonymous, err := c.dial(ctx, keyPair{})
	if err != nil {
		return err
	}
	defer anonymous.close()
	err = anonymous.offer(ctx, c.token)
	if errors.Is(err, lxdapi.ErrUnknownToken) || errors.Is(err, lxdapi.ErrExpiredToken) ||
		errors.Is(err, lxdapi.ErrWrongMember) || lxdapi.Status(err) == http.StatusBadRequest {
		return nil
	}
	return err
}

// cancelIdentity spends the token on a key that never leaves memory, and has that identity delete itself. A
// server checks the certificate of an identity first, and ignores the token of a client that it trusts.
func (c *credential) cancelIdentity(ctx context.Context) error {
	pair, err := newKeyPair(c.link.now())
	if err != nil {
		return err
	}
	throwaway, err := c.dial(ctx, pair)
	if err != nil {
		return err
	}
	defer throwaway.close()
	err = throwaway.offer(ctx, c.token)
	if errors.Is(err, lxdapi.ErrUnknownToken) || errors.Is(err, lxdapi.ErrExpiredToken) {
		return nil
	} else if err != nil {
		return err
	}
	if lxdapi.Query(ctx, throwaway.Client, http.MethodDelete, throwaway.identityPath(), nil, nil) != nil {
		c.grant.Notes = append(c.grant.Notes, "cancelling the token left an identity that nobody can use; "+
			"remove it with `lxc auth identity delete tls/"+pair.fingerprint()+"`")
	}
	return nil
}
