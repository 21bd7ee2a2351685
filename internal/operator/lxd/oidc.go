package lxd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/cookiejar"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/canonical/lxd/shared/api"
	"github.com/canonical/lxd/shared/version"
	"github.com/zitadel/oidc/v3/pkg/client/rp"
	"github.com/zitadel/oidc/v3/pkg/oidc"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// ErrLoggedOut means that a person has to log in to an OIDC remote again.
var ErrLoggedOut = errors.New("you are not logged in")

type oidcTokens = oidc.Tokens[*oidc.IDTokenClaims]

// oidcLogin sends the tokens that lxc has stored for a remote, and refreshes them when the server refuses them.
//
// The OIDC code of LXD's client will not do. It does not know Incus's headers, is not safe for concurrent use, and
// when a refresh fails it prints a link on stdout and waits for a browser.
type oidcLogin struct {
	// server keeps the session cookie of LXD 6, which would otherwise start a session for each request.
	server, issuer *http.Client
	log            *slog.Logger
	path           string
	loggedOut      error
	tokens         atomic.Pointer[oidcTokens]
	// refreshing guards inFile, the access token that was last seen in the file.
	refreshing turn
	inFile     string
}

func newOIDCLogin(o *Operator, network pinned.Network, path, remote string, incus bool) (*oidcLogin, error) {
	jar, _ := cookiejar.New(nil) // cannot fail without options
	l := &oidcLogin{
		server: &http.Client{Transport: o.conn, Jar: jar}, log: o.log, path: path,
		issuer: &http.Client{
			Transport: &http.Transport{DialContext: network.Dial, Proxy: network.Proxy, DisableKeepAlives: true},
		},
		loggedOut: fault.New(fault.Refused, "%w to the remote %q, or your login has expired", ErrLoggedOut, remote).
			Next("run `%s` to log in, then run this again", lxdapi.Command(incus, "", "list", remote+":")),
	}
	if l.tokens.Store(l.read()); l.tokens.Load() == nil {
		return nil, l.loggedOut
	}
	return l, nil
}

// read returns nil if the file holds no token, or the same one as before.
func (l *oidcLogin) read() *oidcTokens {
	text, _ := readText(l.path)
	if tokens := new(oidcTokens); json.Unmarshal(text, tokens) == nil && tokens.Token != nil &&
		tokens.AccessToken != l.inFile {
		l.inFile = tokens.AccessToken
		return tokens
	}
	return nil
}

// RoundTrip may send a request twice, which is safe because a server does nothing for a request that it refuses.
func (l *oidcLogin) RoundTrip(req *http.Request) (*http.Response, error) {
	// A refusal may lead first to the tokens that lxc has stored since, and only then to a refresh.
	for range 3 {
		tokens, try := l.tokens.Load(), req.Clone(req.Context())
		if req.GetBody != nil {
			try.Body, _ = req.GetBody() // it is in memory
		}
		try.Header.Set("Authorization", "Bearer "+tokens.AccessToken)
		try.Header.Set("User-Agent", oidcUserAgent())
		resp, err := l.server.Do(try)
		if err != nil || resp.StatusCode != http.StatusUnauthorized {
			return resp, errors.Unwrap(err)
		}
		_ = resp.Body.Close()
		if err := l.refresh(req.Context(), tokens, resp.Header); err != nil {
			return nil, err
		}
	}
	return nil, l.loggedOut
}

// oidcUserAgent has the only form from which LXD 6 takes an OIDC token.
func oidcUserAgent() string { return version.UserAgent + " (" + api.ClientFeatureCookieJar + ")" }

// refresh replaces tokens that the server has refused. The refusal's header names the issuer.
func (l *oidcLogin) refresh(ctx context.Context, refused *oidcTokens, header http.Header) error {
	if !l.refreshing.take(ctx) {
		return ctx.Err()
	}
	defer l.refreshing.release()
	if l.tokens.Load() != refused {
		return nil
	} else if stored := l.read(); stored != nil {
		l.tokens.Store(stored)
		return nil
	}
	named := func(field string) string {
		return cmp.Or(header.Get("X-LXD-OIDC-"+field), header.Get("X-Incus-OIDC-"+field))
	}
	if refused.RefreshToken == "" || named("issuer") == "" {
		return l.loggedOut
	}
	// An issuer may accept a refresh token only once, so its answer must not be lost to an interrupt.
	ctx, cancel := operator.Cleanup(ctx)
	defer cancel()
	var fresh *oidcTokens
	party, err := rp.NewRelyingPartyOIDC(ctx, named("issuer"), named("clientid"), "", "", nil,
		rp.WithHTTPClient(l.issuer), rp.WithVerifierOpts(rp.WithIssuedAtOffset(5*time.Second)))
	if err == nil {
		fresh, err = rp.RefreshTokens[*oidc.IDTokenClaims](ctx, party, refused.RefreshToken, "", "")
	}
	if answer, ok := errors.AsType[*oidc.Error](err); ok && answer.ErrorType != oidc.ServerError {
		return l.loggedOut
	} else if err != nil {
		text := strings.ReplaceAll(err.Error(), refused.RefreshToken, secret.Redacted)
		return fmt.Errorf("cannot refresh your login at %s: %.200s", named("issuer"), secret.Scrub(text))
	}
	fresh.RefreshToken = cmp.Or(fresh.RefreshToken, refused.RefreshToken)
	l.tokens.Store(fresh)
	if err := l.save(fresh); err != nil {
		l.log.Warn("your refreshed login could not be saved, so you may have to log in again: " + err.Error())
	} else {
		l.inFile = fresh.AccessToken
	}
	return nil
}

func (l *oidcLogin) save(tokens *oidcTokens) error {
	data, err := json.Marshal(tokens)
	path, linkErr := filepath.EvalSymlinks(l.path)
	if err = errors.Join(err, linkErr); err == nil {
		_, err = disk.New(disk.Linux{}).Write(disk.File{Path: path, Data: data, Mode: 0o600})
	}
	return err
}
