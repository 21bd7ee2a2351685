package hashi_test

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

func TestPlainAddressOfAnHTTPSServerIsBadUsage(t *testing.T) {
	server := httptest.NewUnstartedServer(nil)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	client, _, err := hashi.Endpoint{URL: "http://" + server.Listener.Addr().String()}.Open(pinned.System())
	if err != nil {
		t.Fatal(err)
	}
	err = hashi.Client{Server: hashi.Vault, Conn: client}.Do(t.Context(), http.MethodGet, "/", nil, nil)
	if !fault.Is(err, fault.Usage) || !strings.Contains(fault.Of(err).Hint, "https://") {
		t.Errorf("got %v", err)
	}
}
