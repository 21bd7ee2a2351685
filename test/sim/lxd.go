package sim

import (
	"bufio"
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/canonical/lxd/shared/api"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/lxd"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

var lxdTLS = sync.OnceValue(func() *tls.Config {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	der, err := x509.CreateCertificate(rand.Reader, new(x509.Certificate), new(x509.Certificate), key.Public(), key)
	if err != nil {
		panic(err)
	}
	return &tls.Config{
		Certificates:           []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
		ClientAuth:             tls.RequestClientCert,
		CurvePreferences:       []tls.CurveID{tls.X25519},
		SessionTicketsDisabled: true,
	}
})

func lxdToken(kind string, n int) string {
	server := certified(lxdTLS().Certificates[0].Certificate[0])
	token := api.CertificateAddToken{
		ClientName: "guest", Fingerprint: server.name, Addresses: []string{"lxd.invalid:8443"},
		Secret: modelToken(kind, n),
	}
	return token.String()
}

// certified is the identity of a certificate. Its proof is a line of the PEM form, from within the signature.
func certified(der []byte) identity {
	lines := strings.Split(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), "\n")
	return identity{name: pinned.Fingerprint(&x509.Certificate{Raw: der}), proof: lines[len(lines)-4]}
}

// lxdTarget is the real target, which speaks TLS and HTTP to a model of the server through pipes.
func lxdTarget(w *world, p *process, fs *disk.FS) target.Target {
	running := w.running
	dial := func(context.Context, string, string) (net.Conn, error) {
		// This lets a Begin that is being cancelled lose the race every time. Later the clock must stand
		// still: the target waits on a sync.Once, during which virtual time cannot pass.
		if w.preparing.Load() {
			time.Sleep(time.Microsecond)
		}
		client, server := net.Pipe()
		context.AfterFunc(running, func() { _ = server.Close() })
		go w.serveLXD(p, server)
		return client, nil
	}
	return lxd.Target{FS: fs, Network: pinned.Network{Dial: dial}, Getenv: func(string) string { return "" }}
}

// serveLXD resets the connection of a request that gets no reply.
func (w *world) serveLXD(p *process, pipe net.Conn) {
	defer pipe.Close()
	conn := tls.Server(pipe, lxdTLS())
	for in := bufio.NewReader(conn); ; {
		req, err := http.ReadRequest(in)
		if err != nil {
			return
		}
		data, err := io.ReadAll(req.Body)
		if err != nil {
			return
		}
		var body api.CertificatesPost
		_ = json.Unmarshal(data, &body) // most requests have none
		var client identity
		if chain := conn.ConnectionState().PeerCertificates; len(chain) > 0 {
			client = certified(chain[0].Raw)
		}
		name := req.Method + strings.Replace(req.URL.Path, "certificates/"+client.name, "certificates/self", 1)
		reply, heard := exchange(&w.network, p, name, w.lxdRequest(name, client, body))
		if !heard {
			return
		}
		data, _ = json.Marshal(reply)
		var out bytes.Buffer
		fmt.Fprintf(&out, "HTTP/1.1 %d \r\nDate: %s\r\nContent-Length: %d\r\n\r\n%s",
			max(reply.Code, http.StatusOK), time.Now().UTC().Format(http.TimeFormat), len(data), data)
		if _, err := out.WriteTo(conn); err != nil {
			return
		}
	}
}

func lxdReply(metadata any) api.ResponseRaw {
	return api.ResponseRaw{Type: api.SyncResponse, StatusCode: http.StatusOK, Metadata: metadata}
}

func lxdError(code int, text string) api.ResponseRaw {
	return api.ResponseRaw{Type: api.ErrorResponse, Code: code, Error: text}
}

func (w *world) lxdRequest(name string, client identity, body api.CertificatesPost) request[api.ResponseRaw] {
	if body.TrustToken == "" {
		return atOnce(func() api.ResponseRaw { return w.lxdAnswer(name, client, body) })
	}
	client.token = body.TrustToken
	return func() func() api.ResponseRaw {
		spend := w.redeem(client)()
		return func() api.ResponseRaw {
			switch {
			case !spend():
				return lxdError(http.StatusForbidden, "No matching certificate add operation found")
			case client.name == "":
				return lxdError(http.StatusBadRequest, "No client certificate provided")
			}
			return lxdReply(nil)
		}
	}
}

// lxdAnswer serves the requests that carry no token.
func (w *world) lxdAnswer(name string, client identity, body api.CertificatesPost) api.ResponseRaw {
	trusted, restricted := w.live(client.name) != nil, w.scenario.swaps
	switch {
	case name == "GET/1.0":
		auth := map[bool]string{true: "trusted", false: "untrusted"}[trusted]
		return lxdReply(api.ServerUntrusted{Auth: auth, APIExtensions: []string{"projects", "explicit_trust_token"}})
	case !trusted:
		return lxdError(http.StatusForbidden, "not authorized")
	case name == "GET/1.0/projects" && restricted:
		return lxdReply([]string{"/1.0/projects/tenant"})
	case name == "GET/1.0/projects":
		return lxdReply([]string{"/1.0/projects/default"})
	case name == "GET/1.0/certificates/self":
		return lxdReply(api.Certificate{Name: "guest", Restricted: restricted})
	case name == "POST/1.0/certificates":
		der, _ := base64.StdEncoding.DecodeString(body.Certificate)
		w.renew(client.name, certified(der), false)
	case name == "PATCH/1.0/certificates/self":
		block, _ := pem.Decode([]byte(body.Certificate))
		w.renew(client.name, certified(block.Bytes), true)
	case name == "DELETE/1.0/certificates/self":
		w.revoke(client.name)
	default:
		return lxdError(http.StatusNotImplemented, "the model does not serve "+name)
	}
	return lxdReply(nil)
}
