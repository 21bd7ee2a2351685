package lab

import (
	"crypto/rand"
	"crypto/rsa"
	"net/http"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// Issuer is a stand-in for an OpenID provider. It approves every device login at once (RFC 8628), and accepts each
// refresh token only once.
type Issuer struct {
	URL, ClientID string

	signer    jose.Signer
	mu        sync.Mutex
	refresh   string
	refreshes int
}

// StartIssuer serves plain HTTP, so that neither a server nor a client needs its CA.
func StartIssuer(t T) *Issuer {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	Must(t, err)
	private := jose.JSONWebKey{Key: key, KeyID: "lab", Algorithm: string(jose.RS256), Use: "sig"}
	address := FreeAddress()
	i := &Issuer{URL: "http://" + address, ClientID: "lab"}
	i.signer, err = jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: private}, nil)
	Must(t, err)
	mux := http.NewServeMux()
	for path, reply := range map[string]any{
		"/.well-known/openid-configuration": map[string]string{
			"issuer": i.URL, "jwks_uri": i.URL + "/keys", "token_endpoint": i.URL + "/token",
			"device_authorization_endpoint": i.URL + "/device",
		},
		"/keys": jose.JSONWebKeySet{Keys: []jose.JSONWebKey{private.Public()}},
		"/device": map[string]any{
			"device_code": "device", "user_code": "user", "verification_uri": i.URL,
			"verification_uri_complete": i.URL, "expires_in": 600, "interval": 1,
		},
	} {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, reply) })
	}
	mux.HandleFunc("/token", i.grant)
	server := &http.Server{Handler: mux}
	t.Cleanup(func() { _ = server.Close() })
	go server.Serve(Listen(t, address)) //nolint:errcheck // It ends with the test.
	return i
}

func (i *Issuer) grant(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if r.FormValue("grant_type") == "refresh_token" {
		if r.FormValue("refresh_token") != i.refresh || r.FormValue("client_id") != i.ClientID {
			writeJSON(w, http.StatusBadRequest, map[string]string{"error": "invalid_grant"})
			return
		}
		i.refreshes++
	}
	i.refresh = rand.Text()
	token := i.Token(time.Hour)
	writeJSON(w, http.StatusOK, map[string]any{
		"access_token": token, "id_token": token, "token_type": "Bearer", "expires_in": 3600,
		"refresh_token": i.refresh,
	})
}

// Token returns an access token. With a negative lifetime it has expired.
func (i *Issuer) Token(lifetime time.Duration) string {
	token, _ := jwt.Signed(i.signer).Claims(jwt.Claims{ // cannot fail for these types
		ID: rand.Text(), Issuer: i.URL, Subject: "operator", Audience: jwt.Audience{i.ClientID},
		IssuedAt: jwt.NewNumericDate(time.Now()), Expiry: jwt.NewNumericDate(time.Now().Add(lifetime)),
	}).Serialize()
	return token
}

// Refreshes returns how many refresh tokens the issuer has accepted.
func (i *Issuer) Refreshes() int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.refreshes
}

// LogOut revokes the refresh token.
func (i *Issuer) LogOut() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.refresh = rand.Text()
}
