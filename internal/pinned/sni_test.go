package pinned_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

func TestServerNameIsSent(t *testing.T) {
	// The test server's certificate is for example.com, its subdomains and 127.0.0.1.
	const host, name = "host.example.com", "name.example.com"
	for title, c := range map[string]struct {
		host    string
		names   []string
		unknown string // the server name that the server hangs up on
		want    []string
	}{
		"none for a pinned leaf at an IP address": {host: "127.0.0.1", want: []string{""}},
		"the host when no name is given":          {host: host, names: []string{}, want: []string{host}},
		"the name at an IP address":               {host: "127.0.0.1", names: []string{name}, want: []string{name}},
		"the name in the place of the host":       {host: host, names: []string{name}, want: []string{name}},
		"the host once the name is turned away":   {host, []string{name}, name, []string{name, host}},
	} {
		t.Run(title, func(t *testing.T) {
			var mu sync.Mutex
			var sent []string
			s := httptest.NewUnstartedServer(http.HandlerFunc(quiet))
			s.Config.ErrorLog = log.New(io.Discard, "", 0)
			s.TLS = &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
				mu.Lock()
				defer mu.Unlock()
				if sent = append(sent, hello.ServerName); c.unknown != "" && hello.ServerName == c.unknown {
					return nil, errors.New("no such backend")
				}
				return nil, nil
			}}
			s.StartTLS()
			defer s.Close()
			finder := pinned.Finder{
				Network: pinned.Network{Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
					return new(net.Dialer).DialContext(ctx, network, s.Listener.Addr().String())
				}},
				Probe: func(ctx context.Context, client *pinned.Client) error {
					_, err := post(ctx, client)
					return err
				},
			}
			defer finder.Close()
			trust := pinned.Trust{Verify: pinned.Leaf(pinned.Fingerprint(s.Certificate())), Names: c.names}
			err := finder.Connect(t.Context(), []string{c.host + ":8200"}, trust)
			if err == nil {
				_, err = post(t.Context(), finder.Client)
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil || !slices.Equal(sent, c.want) {
				t.Errorf("sent %q, want %q: %v", sent, c.want, err)
			}
		})
	}
}
