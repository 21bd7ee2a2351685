package lxd

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/canonical/lxd/shared/api"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// voucher is the operation in which a server keeps a token. It stays listed for a few seconds after it has ended.
type voucher struct {
	ID       string         `json:"id"`
	Class    string         `json:"class"`
	Created  time.Time      `json:"created_at"`
	Status   api.StatusCode `json:"status_code"`
	Metadata struct {
		Secret      secret.Value `json:"secret"`
		Fingerprint string       `json:"fingerprint"`
		Addresses   []string     `json:"addresses"`
		Expires     time.Time    `json:"expiresAt"`
		Request     struct {
			Name       string   `json:"name"`
			Restricted bool     `json:"restricted"`
			Projects   []string `json:"projects"`
		} `json:"request"`
	} `json:"metadata"`
}

func (v *voucher) running() bool { return v.Status == api.Running || v.Status == api.Pending }

// live reports whether the server would take the token.
func (v *voucher) live(now time.Time) bool {
	return v.running() && (v.Metadata.Expires.IsZero() || now.Before(v.Metadata.Expires))
}

// text is the token as lxc prints it, or with other addresses than the server's own.
func (v *voucher) text(addresses []string) secret.Value {
	m := v.Metadata
	if len(addresses) == 0 {
		addresses = m.Addresses
	}
	// The library's own type would add a field that older clients do not print.
	data, _ := json.Marshal(struct { // cannot fail for these types
		Name        string    `json:"client_name"`
		Fingerprint string    `json:"fingerprint"`
		Addresses   []string  `json:"addresses"`
		Secret      string    `json:"secret"`
		Expires     time.Time `json:"expires_at"`
	}{m.Request.Name, m.Fingerprint, addresses, m.Secret.Reveal(), m.Expires})
	return secret.New(base64.StdEncoding.EncodeToString(data))
}

// secretDigest recognises a token whatever addresses it has been given. It is empty for any other text.
func secretDigest(text string) string {
	t, err := lxdapi.DecodeToken(secret.New(paste.Token(text)))
	if err != nil {
		return ""
	}
	var fields struct{ Secret secret.Value }
	data, _ := base64.StdEncoding.DecodeString(t.Text.Reveal())
	_ = json.Unmarshal(data, &fields) // decodeToken has read both
	return fields.Secret.Digest()
}

// trustStore is the server's tokens and certificates, by the client's name.
type trustStore struct {
	vouchers map[string][]*voucher
	named    map[string][]api.Certificate
	// names gives the name for a fingerprint.
	names map[string]string
	now   time.Time
}

// readTrust reads the tokens first. One that is spent meanwhile is then seen twice, and not missed.
func (o *Operator) readTrust(ctx context.Context) (*trustStore, error) {
	var operations map[string][]json.RawMessage
	if err := o.get(ctx, "/1.0/operations?recursion=1", &operations); err != nil {
		return nil, err
	}
	t := &trustStore{vouchers: map[string][]*voucher{}, named: map[string][]api.Certificate{}, names: map[string]string{}, now: o.now()}
	for _, list := range operations {
		for _, raw := range list {
			v := new(voucher)
			if json.Unmarshal(raw, v) == nil && v.Class == api.OperationClassToken && v.Metadata.Request.Name != "" {
				t.vouchers[v.Metadata.Request.Name] = append(t.vouchers[v.Metadata.Request.Name], v)
			}
		}
	}
	var certificates []api.Certificate
	if err := o.get(ctx, "/1.0/certificates?recursion=1", &certificates); err != nil {
		return nil, err
	}
	for _, c := range certificates {
		if c.Type == api.CertificateTypeClient {
			t.named[c.Name], t.names[c.Fingerprint] = append(t.named[c.Name], c), c.Name
		}
	}
	return t, nil
}

// mintLimit is how long a mint may take from its entry to its token. An entry that has none by then is abandoned.
const mintLimit = 10 * time.Second

// vouchersOf lists an entry's token. If its mint died before noting which that is, the time tells.
func (t *trustStore) vouchersOf(e *entry) []*voucher {
	return slices.DeleteFunc(slices.Clone(t.vouchers[e.Name]), func(v *voucher) bool {
		if e.Operation != "" {
			return v.ID != e.Operation
		}
		return v.Created.Before(e.Minted) || v.Created.After(e.Minted.Add(mintLimit))
	})
}

// admitted lists the fingerprints of the clients that an entry's token let in. A client gets its token's name,
// which nobody had at the mint. Once it is known, another of that name counts only if a renewal could have made it.
func (t *trustStore) admitted(e *entry) (fingerprints []string) {
	if e.Operation == "" || e.Fingerprint == nobody {
		return nil
	}
	if _, ok := t.names[e.Fingerprint]; ok {
		return []string{e.Fingerprint}
	}
	for _, c := range t.named[e.Name] {
		cert, err := lxdapi.ParseCertificate(c.Certificate)
		if e.Fingerprint == "" || err == nil && slices.Contains(cert.Subject.Organization, "tokenjoin") {
			fingerprints = append(fingerprints, c.Fingerprint)
		}
	}
	return fingerprints
}

// stranger returns the oldest live token of a name that is not e's, which may be nil.
func (t *trustStore) stranger(name string, e *entry) (oldest *voucher) {
	for _, v := range t.vouchers[name] {
		if v.live(t.now) && (e == nil || !slices.Contains(t.vouchersOf(e), v)) && (oldest == nil || v.Created.Before(oldest.Created)) {
			oldest = v
		}
	}
	return oldest
}

// cancel ends an entry's token, and reports whether that was still running.
func (o *Operator) cancel(ctx context.Context, t *trustStore, e *entry) (bool, error) {
	running := slices.DeleteFunc(t.vouchersOf(e), func(v *voucher) bool { return !v.running() })
	for _, v := range running {
		// A server will not cancel what has ended, and says so in many ways.
		if err := o.remove(ctx, "/1.0/operations/"+url.PathEscape(v.ID)); err != nil && (lxdapi.Status(err) == http.StatusForbidden || o.stillRunning(ctx, v.ID)) {
			return true, err
		}
	}
	return len(running) > 0, nil
}

// stillRunning is also true when the server cannot say.
func (o *Operator) stillRunning(ctx context.Context, id string) bool {
	var v voucher
	err := o.get(ctx, "/1.0/operations/"+url.PathEscape(id), &v)
	return lxdapi.Status(err) != http.StatusNotFound && (err != nil || v.running())
}

func (o *Operator) distrust(ctx context.Context, fingerprints []string) error {
	for _, fingerprint := range fingerprints {
		if err := o.remove(ctx, "/1.0/certificates/"+url.PathEscape(fingerprint)); err != nil {
			return err
		}
	}
	return nil
}
