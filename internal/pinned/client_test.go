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
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

type server struct {
	address  string
	trust    pinned.Trust
	requests atomic.Int32
}

func serve(t *testing.T, handle http.HandlerFunc) *server {
	s := new(server)
	h := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		handle(w, r)
	}))
	h.Config.ErrorLog = log.New(io.Discard, "", 0)
	h.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
	h.StartTLS()
	t.Cleanup(h.Close)
	s.address, s.trust.Verify = h.Listener.Addr().String(), pinned.Leaf(pinned.Fingerprint(h.Certificate()))
	return s
}

func (s *server) client() *pinned.Client {
	return pinned.Network{Dial: new(net.Dialer).DialContext}.Client(s.address, s.trust)
}

func post(ctx context.Context, c *pinned.Client) (int, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://ignored.invalid/", strings.NewReader("token"))
	if err != nil {
		return 0, err
	}
	resp, err := (&http.Client{Transport: c}).Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return len(body), err
}

func quiet(http.ResponseWriter, *http.Request) {}

func TestWrongServerIsSentNothing(t *testing.T) {
	s := serve(t, quiet)
	s.trust = pinned.Trust{
		Verify: pinned.Leaf("another"),
		Certificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			t.Error("the client's certificate was offered")
			return new(tls.Certificate), nil
		},
	}
	if _, err := post(t.Context(), s.client()); !errors.Is(err, pinned.ErrUnproven) || s.requests.Load() > 0 {
		t.Errorf("%v after %d requests", err, s.requests.Load())
	}
}

func TestRedirectIsNotFollowed(t *testing.T) {
	for _, code := range []int{http.StatusFound, http.StatusTemporaryRedirect} {
		s := serve(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/elsewhere", code) })
		if _, err := post(t.Context(), s.client()); !errors.Is(err, pinned.ErrRedirect) || s.requests.Load() != 1 {
			t.Errorf("%d: %v after %d requests", code, err, s.requests.Load())
		}
	}
}

func TestDroppedRequestIsNotSentAgain(t *testing.T) {
	var drop atomic.Bool
	s := serve(t, func(http.ResponseWriter, *http.Request) {
		if drop.Swap(true) {
			panic(http.ErrAbortHandler)
		}
	})
	c := s.client()
	_, first := post(t.Context(), c) // net/http only ever repeats a request on a connection that has been used
	if _, err := post(t.Context(), c); first != nil || err == nil || s.requests.Load() != 2 {
		t.Errorf("%v, then %v, after %d requests", first, err, s.requests.Load())
	}
}

func TestRetryAfterGoesByTheServersClock(t *testing.T) {
	for header, want := range map[string]time.Duration{
		"7": 7 * time.Second, "Mon, 01 Jan 2001 00:01:00 GMT": time.Minute,
		"Sat, 01 Jan 2000 00:00:00 GMT": 0, "-1": 0, "99999999999999": 0,
	} {
		s := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Date", "Mon, 01 Jan 2001 00:00:00 GMT")
			w.Header().Set("Retry-After", header)
			w.WriteHeader(http.StatusTooManyRequests)
		})
		_, err := pinned.NewRace(s.network(), []string{"up:1"}, s.trust, post).Next(t.Context())
		if !fault.IsTemporary(err) || fault.Of(err).RetryAfter != want {
			t.Errorf("%s: %v, for %v", header, err, fault.Of(err).RetryAfter)
		}
	}
}

func TestReplyLimit(t *testing.T) {
	for size, want := range map[int]error{pinned.MaxReply: nil, pinned.MaxReply + 1: pinned.ErrTooLarge} {
		s := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", strconv.Itoa(size))
			_, _ = w.Write(make([]byte, size))
		})
		if n, err := post(t.Context(), s.client()); !errors.Is(err, want) || err == nil && n != size {
			t.Errorf("%d bytes: read %d, %v", size, n, err)
		}
	}
}

func TestAddresses(t *testing.T) {
	got := pinned.Addresses("8443",
		[]string{" https://host/ ", "10.0.0.1:1", "fd00::1", "[fd00::2]"},
		[]string{"host:8443", "[fd00::1]:8443", "", ":1", "a:0", "a:65536", "http://a", "a/b", "user@a", "a b"})
	if want := []string{"host:8443", "10.0.0.1:1", "[fd00::1]:8443", "[fd00::2]:8443"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
