package lab

import (
	"encoding/pem"
	"net/http"
	"path"
)

// changeSelf serves a client with no rights on its own entry, which is either a certificate or an identity. It
// may replace its certificate and delete itself.
func (s *Six) changeSelf(r *http.Request, request trustRequest) (status int, message string, metadata any) {
	asIdentity, name := path.Dir(r.URL.Path) != "/1.0/certificates", s.trusted[request.caller]
	certificate := request.Certificate
	if asIdentity {
		certificate = request.TLSCertificate
	}
	block, _ := pem.Decode([]byte(certificate))
	switch {
	case s.trusted[path.Base(r.URL.Path)] == "", s.identities[name] && !asIdentity:
		return http.StatusNotFound, "Not Found", nil
	case path.Base(r.URL.Path) != request.caller, asIdentity && !s.identities[name]:
		return http.StatusForbidden, "Forbidden", nil
	case r.Method == http.MethodGet:
		return 0, "", map[string]any{"name": name, "type": "client", "restricted": true}
	case r.Method == http.MethodPatch && block != nil:
		s.trusted[fingerprint(block.Bytes)] = name
	case r.Method != http.MethodDelete:
		return http.StatusBadRequest, "Invalid certificate material", nil
	}
	delete(s.trusted, request.caller)
	return 0, "", nil
}
