package metadata

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/imds"
)

// FuzzAnswers has a service on loopback give one answer for the user-data, and another for every other path.
func FuzzAnswers(f *testing.F) {
	const canary = "c4nary.0f-a-secret-that-no-message-may-hold"
	for cloud, answer := range []string{
		`{"resourceId":"/a b","userData":"I2Nsb3VkLWNvbmZpZwo=","tagsList":[{"name":"tokenjoin.token","value":"@@"}]}`,
		"",
		"tokenjoin.token\ntokenjoin.a.token\nName",
		`{"tokenjoin-a-token":"@@","tokenjoin-config":"joins: {}","user-data":"#cloud-config\ntokenjoin: [@@]"}`,
		"@@", `{"uuid":"u","meta":{"tokenjoin.token":"@@","tokenjoin.typo":"@@"}}`,
	} {
		f.Add(uint8(cloud), answer, "#cloud-config\ntokenjoin: {token: '@@', joins: {a: {token: b}}}")
		f.Add(uint8(cloud), `{"meta":"@@"`, "#cloud-config\ntokenjoin: *@@")
	}
	var answers atomic.Pointer[[2]string]
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		answer := answers.Load()[0]
		if r.Method == http.MethodPut {
			answer = "session"
		} else if strings.Contains(r.URL.Path, "user") {
			answer = answers.Load()[1]
		}
		_, _ = io.WriteString(w, strings.ReplaceAll(answer, "@@", canary))
	}))
	f.Cleanup(server.Close)
	client := imds.New(patience, server.URL)

	f.Fuzz(func(t *testing.T, which uint8, answer, data string) {
		answers.Store(&[2]string{answer, data})
		requests.Store(0)
		c := clouds()[int(which)%len(clouds())]
		service := c.open(client)
		got, err := service.fetch(t.Context(), func(label string) bool { return strings.HasPrefix(label, ourPrefix) })
		if n := requests.Load(); n > maxTags+3 {
			t.Fatalf("one answer led to %d requests", n)
		}
		var h *holding
		if err == nil {
			h, err = hold(c, service, got)
		}
		if err != nil {
			// A label's name is no secret.
			if cause := fault.Of(err); cause.Hint == "" || strings.Contains(err.Error()+cause.Hint, canary) &&
				!strings.Contains(strings.Join(got.labelNames(), ""), canary) {
				t.Fatalf("want a next step and no secret, got %v (%q)", err, cause.Hint)
			}
			return
		}
		// Erasing reads a place again by its key.
		s := &Source{held: map[string]*holding{c.name: h}}
		for _, offer := range h.found.Offers {
			if text, _ := s.Read(t.Context(), offer.Key); !text.Equal(offer.Text) {
				t.Fatalf("%s is offered, and then reads as something else", offer.Key)
			}
		}
	})
}
