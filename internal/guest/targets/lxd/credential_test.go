package lxd

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

func TestRevokedGrantReplacesNothing(t *testing.T) {
	for auth, want := range map[string]error{"trusted": nil, "untrusted": target.ErrRevoked} {
		server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"type":"sync","metadata":{"auth":%q}}`, auth)
		}))
		t.Cleanup(server.Close)
		data, _ := json.Marshal(membership{
			Dir:         t.TempDir(),
			Fingerprint: pinned.Fingerprint(server.Certificate()), Addresses: []string{server.Listener.Addr().String()},
		})
		lxd := Target{FS: disk.New(disk.Linux{}), Network: pinned.Network{Dial: new(net.Dialer).DialContext}}
		given := target.Job{Entry: new(journal.Entry), Current: new(target.Other)}
		c, err := lxd.Load(given, &journal.Grant{Data: data})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(c.Close)
		if _, err := c.Complete(t.Context()); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", auth, err, want)
		}
	}
}
