package lab

import (
	"net/http"
	"net/http/httputil"
	"net/url"
)

// Redirecting returns an address at which a standby does not forward requests, as when its way to the active server's
// cluster port is blocked. It then answers 307, with that server's address or else with the one that is given.
func (v *Vault) Redirecting(t T, standby *VaultServer, elsewhere string) string {
	t.Helper()
	return ServeTLS(t, v.Identity(t), &httputil.ReverseProxy{
		Transport: v.client.Transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "https", Host: standby.Address})
			r.Out.Header.Set("X-Vault-No-Request-Forwarding", "true")
		},
		ModifyResponse: func(r *http.Response) error {
			if r.StatusCode == http.StatusTemporaryRedirect && elsewhere != "" {
				r.Header.Set("Location", elsewhere)
			}
			return nil
		},
	})
}
