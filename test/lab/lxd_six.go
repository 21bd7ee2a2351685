package lab

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// Six stands in for the trust endpoints of LXD 6, which Debian does not package. Its statuses and messages,
// and the order of its checks, follow lxd/certificates.go and lxd/identities.go at the version in go.mod.
type Six struct {
	Address  string
	Identity KeyPair

	fingerprint string
	mu          sync.Mutex
	pending     map[string]Token  // by secret
	trusted     map[string]string // client names by fingerprint
	identities  map[string]bool   // the client names that are of fine-grained identities
	refusals    []int
}

// StartSix starts the stand-in.
func StartSix(t T) *Six {
	t.Helper()
	s := &Six{Identity: NewKeyPair(t, time.Now().Add(-time.Hour)), pending: map[string]Token{},
		trusted: map[string]string{}}
	s.identities = map[string]bool{}
	s.fingerprint = s.Identity.Fingerprint(t)
	s.Address = ServeTLS(t, s.Identity, http.HandlerFunc(s.serve))
	return s
}

// IdentityToken is the type that marks the token of a pending TLS identity. A certificate token has none.
const IdentityToken = "Client certificate"

// Mint makes a token of the given type that lasts for the given time.
func (s *Six) Mint(kind string, lifetime time.Duration) Token {
	return s.MintFor(UniqueName("client"), kind, lifetime)
}

// MintFor is Mint for a client of the given name.
func (s *Six) MintFor(name, kind string, lifetime time.Duration) Token {
	s.mu.Lock()
	defer s.mu.Unlock()
	token := Token{
		Name: name, Fingerprint: s.fingerprint, Addresses: []string{s.Address},
		Secret: rand.Text(), ExpiresAt: time.Now().Add(lifetime), Type: kind,
	}
	s.pending[token.Secret], s.identities[token.Name] = token, kind != ""
	return token
}

// Pending reports whether the token can still be redeemed.
func (s *Six) Pending(_ T, token Token) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pending[token.Secret].Name != ""
}

// Certificates returns the fingerprints that are trusted under a client name.
func (s *Six) Certificates(_ T, name string) (fingerprints []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for fingerprint, owner := range s.trusted {
		if owner == name {
			fingerprints = append(fingerprints, fingerprint)
		}
	}
	return fingerprints
}

// Refusals returns the status of each POST that was turned down.
func (s *Six) Refusals() []int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.refusals)
}

type trustRequest struct {
	Name, Type, Certificate, Password string
	TrustToken                        string `json:"trust_token"`
	TLSCertificate                    string `json:"tls_certificate"`

	caller   string // the fingerprint of the client's certificate
	tooEarly bool
	secret   string
}

func (s *Six) serve(w http.ResponseWriter, r *http.Request) {
	var request trustRequest
	if (r.Method == http.MethodPost || r.Method == http.MethodPatch) && json.NewDecoder(r.Body).
		Decode(&request) != nil {
		refuse(w, http.StatusBadRequest, "invalid JSON")
		return
	}
	if peers := r.TLS.PeerCertificates; len(peers) > 0 {
		request.caller, request.tooEarly = fingerprint(peers[0].Raw), time.Now().Before(peers[0].NotBefore)
	}
	var token Token
	if decoded, err := base64.StdEncoding.DecodeString(request.TrustToken); err == nil &&
		json.Unmarshal(decoded, &token) == nil {
		request.secret = token.Secret
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	trusted := s.trusted[request.caller] != ""
	var (
		status   int
		message  string
		metadata any
	)
	switch route := r.Method + " " + r.URL.Path; {
	case route == "GET /1.0":
		metadata = s.describe(trusted)
	case route == "POST /1.0/certificates":
		status, message = s.addCertificate(request, trusted)
	case route == "POST /1.0/auth/identities/tls":
		status, message = s.activateIdentity(request, trusted)
	case !trusted:
		status, message = http.StatusForbidden, "Forbidden"
	case strings.HasPrefix(r.URL.Path, "/1.0/certificates/"),
		strings.HasPrefix(r.URL.Path, "/1.0/auth/identities/tls/"):
		status, message, metadata = s.changeSelf(r, request)
	case route == "GET /1.0/projects" && r.FormValue("recursion") != "":
		metadata = []map[string]string{{"name": "default"}}
	case route == "GET /1.0/projects":
		metadata = []string{"/1.0/projects/default"}
	case route == "GET /1.0/instances":
		metadata = []string{}
	default:
		status, message = http.StatusNotFound, "Not Found"
	}
	if status == 0 {
		writeJSON(w, http.StatusOK,
			map[string]any{"type": "sync", "status": "Success", "status_code": 200, "metadata": metadata})
		return
	}
	if r.Method == http.MethodPost {
		s.refusals = append(s.refusals, status)
	}
	refuse(w, status, message)
}

func refuse(w http.ResponseWriter, status int, message string) {
	writeJSON(w, status, map[string]any{"type": "error", "error": message, "error_code": status})
}

func (s *Six) describe(trusted bool) map[string]any {
	server := map[string]any{
		"api_version": "1.0", "api_status": "stable", "auth": "untrusted", "auth_methods": []string{"tls"},
		"api_extensions": []string{
			"etag", "patch", "projects", "instances", "container_full", "certificate_project", "certificate_token",
			"access_management", "explicit_trust_token", "access_management_tls",
		},
	}
	if trusted {
		server["auth"] = "trusted"
		server["environment"] = map[string]string{
			"server": "lxd", "project": "default",
			"certificate": s.Identity.Certificate, "certificate_fingerprint": s.fingerprint,
		}
	}
	return server
}

func (s *Six) addCertificate(request trustRequest, trusted bool) (status int, message string) {
	token, known := s.pending[request.secret]
	switch {
	case request.Password != "":
		return http.StatusNotImplemented, "Password authentication is no longer supported, please update your client"
	case request.secret == "":
		return http.StatusForbidden, "Forbidden"
	case !known:
		return http.StatusForbidden, "No matching certificate add operation found"
	case token.Type != "" && trusted:
		return http.StatusInternalServerError, "Failed during search for certificate add token operation: TLS " +
			"Identity token detected (you must update your client)"
	case token.Type != "":
		return http.StatusBadRequest, "Failed during search for certificate add token operation: TLS Identity token " +
			"detected (you must update your client)"
	}
	delete(s.pending, token.Secret)
	switch {
	case time.Now().After(token.ExpiresAt):
		return http.StatusForbidden, "Failed during search for certificate add token operation: Token has expired"
	case trusted:
		return http.StatusConflict, "Client is already trusted"
	case request.caller == "":
		return http.StatusBadRequest, "No client certificate provided"
	case request.tooEarly:
		return http.StatusBadRequest, "The provided certificate is not valid yet"
	case slices.Contains(slices.Collect(maps.Values(s.trusted)), token.Name):
		return http.StatusConflict, "Certificate already exists"
	}
	s.trusted[request.caller] = token.Name
	return 0, ""
}

func (s *Six) activateIdentity(request trustRequest, trusted bool) (status int, message string) {
	const searchFailed = "Failed during search for pending TLS identity: "
	token := s.pending[request.secret]
	switch {
	case trusted: // An identity in no group may not create identities, which is checked first.
		return http.StatusForbidden, "Forbidden"
	case request.TrustToken == "":
		return http.StatusForbidden, "Trust token required"
	case request.Name != "" || request.Certificate != "":
		return http.StatusForbidden, "Only trust token must be provided"
	case request.caller == "":
		return http.StatusBadRequest, "No client certificate provided"
	case request.tooEarly:
		return http.StatusBadRequest, "The provided certificate is not valid yet"
	case token.Type == "":
		return http.StatusInternalServerError,
			searchFailed + "Failed finding a matching pending identity: No pending identities found with given secret"
	}
	delete(s.pending, token.Secret)
	if time.Now().After(token.ExpiresAt) {
		return http.StatusInternalServerError, searchFailed + "Token has expired"
	}
	s.trusted[request.caller] = token.Name
	return 0, ""
}
