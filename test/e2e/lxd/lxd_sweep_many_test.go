//go:build lab

package lxd_test

import (
	"encoding/json"
	"net/http"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// With this many keys, a sweep reads them back in one listing. Three of them do not go as it expects.
func TestLXDSweepOfManyKeys(t *testing.T) {
	onOneOwnHost(t, lab.Incus, func(t *testing.T, h e2e.LXDHost) {
		var all []*lab.Instance
		for range 20 {
			all = append(all, h.NewInstance(t))
			h.MintInto(t, all[len(all)-1], "--ttl=1s")
		}
		putBack, locked, reused := all[0], all[1], all[2]
		dead, live := putBack.Get(t, e2e.TokenKey), h.Mint(t).Text()
		time.Sleep(time.Second)

		var mu sync.Mutex
		reads, wasPutBack := map[string]int{}, false
		far := h.Behind(t, func(w http.ResponseWriter, r *http.Request) bool {
			mu.Lock()
			defer mu.Unlock()
			name := path.Base(r.URL.Path)
			if !wasPutBack && putBack.Get(t, e2e.TokenKey) == "" {
				putBack.Set(t, e2e.TokenKey, dead)
				wasPutBack = true
			}
			if r.Method == http.MethodGet {
				if reads[name]++; name == reused.Name {
					reused.Set(t, e2e.TokenKey, live)
				}
			} else if name == locked.Name {
				http.Error(w, `{"type": "error", "error_code": 403, "error": "not authorized"}`, http.StatusForbidden)
				return true
			}
			return false
		})
		before := h.Contents(t)
		foretold := far.Sweep(t, "--dry-run")
		h.WantContents(t, before)

		result := lab.Exec(t, far.Desk.Command("sweep", "--json")).Expect(t, e2e.ExitRefused)
		var report struct{ Joins []e2e.LXDSweepRow }
		lab.Must(t, json.Unmarshal([]byte(result.Stdout), &report))
		if len(report.Joins) != len(all) {
			t.Fatalf("want %d joins from %v", len(all), result)
		}
		for _, row := range report.Joins {
			want := foretold[row.Name].Action
			if row.Name == locked.Name {
				want = "cancel the token; FAILED to unset " + e2e.TokenKey + " of " + locked.Name
			}
			if row.Action != want {
				t.Errorf("want %q, got %+v", want, row)
			}
		}
		mu.Lock()
		for _, instance := range all[3:] {
			if e2e.WantKeyGone(t, instance, e2e.TokenKey); reads[instance.Name] != 1 {
				t.Errorf("%s was read %d times", instance.Name, reads[instance.Name])
			}
		}
		if e2e.WantKeyGone(t, putBack, e2e.TokenKey); !wasPutBack {
			t.Error("no key was put back")
		}
		mu.Unlock()
		if reused.Get(t, e2e.TokenKey) != live {
			t.Error("the sweep removed a token that came after it had begun")
		}

		// The record stays for as long as its key does.
		if rows := h.WantSweep(t, map[string]string{locked.Name: "expired"}); !strings.HasSuffix(
			rows[locked.Name].Action, "remove the record") {
			t.Errorf("got %+v", rows)
		}
		e2e.WantKeyGone(t, locked, e2e.TokenKey)
	})
}
