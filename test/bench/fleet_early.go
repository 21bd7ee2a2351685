package main

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

const (
	earlyName  = "fleet-early"
	earlyWait  = 40 * time.Second
	retryAfter = 5 * time.Second
)

// early boots a fleet before its server. Until that is up, a front with its certificate answers 503.
func early(t lab.T, out io.Writer, size int) (missed []string) {
	c := startFleetConsul(t)
	var mu sync.Mutex
	var began time.Time
	var turnedAway int
	var firstComers []time.Duration
	front := c.Front(t, func(w http.ResponseWriter, r *http.Request) bool {
		mu.Lock()
		defer mu.Unlock()
		since := time.Since(began)
		if since >= earlyWait {
			if r.URL.Path == "/v1/status/leader" { // with which each attempt starts
				firstComers = append(firstComers, since)
			}
			return false
		}
		turnedAway++
		w.Header().Set("Retry-After", fmt.Sprint(int(retryAfter.Seconds())))
		w.WriteHeader(http.StatusServiceUnavailable)
		return true
	})
	commands, audit := consulJoiners(t, c, size, front)
	open := hold(t, commands)
	mu.Lock()
	began = time.Now()
	mu.Unlock()
	took := open()

	mu.Lock()
	defer mu.Unlock()
	var busiest int
	for i, at := range firstComers {
		end, _ := slices.BinarySearch(firstComers, at+time.Second)
		busiest = max(busiest, end-i)
	}
	lost, doubled := audit()
	each := float64(turnedAway) / float64(size)
	fmt.Fprintf(out, "\n%s: %d machines, told for %v to retry after %v, each asked %.1f times. Then at most %d came "+
		"in one second, and the last had joined %.0f s later; %d lost, %d doubled.\n",
		earlyName, size, earlyWait, retryAfter, each, busiest, (took[size-1] - earlyWait).Seconds(), lost, doubled)
	if lost+doubled > 0 || each > float64(earlyWait/retryAfter) || busiest == 0 || busiest > size/2 {
		return []string{earlyName}
	}
	return nil
}
