package e2e_test

import (
	"errors"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func onImage(method string) func(*http.Request) bool {
	return func(r *http.Request) bool {
		return r.Method == method && strings.HasPrefix(r.URL.Path, "/1.0/images") && !onRecord(method)(r)
	}
}

// emptyLedger leaves a ledger that the next sweep will close.
func (h lxdHost) emptyLedger(t *testing.T) {
	t.Helper()
	h.printed(t, "--name", "gone")
	h.Admin(t, "config", "trust", "revoke-token", "gone")
	alias, _, _ := strings.Cut(h.Admin(t, "image", "alias", "list", "--project=tokenjoin", "--format=csv"), ",")
	h.Admin(t, "image", "alias", "delete", "--project=tokenjoin", alias)
}

// wantRecorded checks that a token is pending and has a record, by which it can be taken back without a trace.
func (h lxdHost) wantRecorded(t *testing.T, token lab.Token, empty map[string]any) {
	t.Helper()
	h.wantOnlyToken(t, token)
	if rows := h.sweep(t); len(rows) != 1 || rows[token.Name].State != "pending" {
		t.Fatalf("want %s pending, got %+v", token.Name, rows)
	}
	lab.Must(t, h.operator(t).Revoke(t.Context(), token.Name))
	h.wantContents(t, empty)
}

// rivalAtEachChange runs a command on an empty ledger again and again, with a rival at work just before and just
// after each change that it makes. One of the two mints a token, and sends it.
func (h lxdHost) rivalAtEachChange(t *testing.T, command, rival func(lxdHost, chan<- lab.Token)) {
	var left atomic.Int32
	var changed atomic.Bool
	tokens := make(chan lab.Token, 1)
	slow := h.through(t, func(r *http.Request) {
		changes := r.Method != http.MethodGet
		if strings.HasSuffix(r.URL.Path, "/wait") {
			return
		} else if (changed.Swap(changes) || changes) && left.Add(-1) == 0 {
			rival(h, tokens)
		}
	})
	empty := h.Contents(t)
	for moment := int32(1); ; moment++ {
		h.emptyLedger(t)
		left.Store(moment)
		changed.Store(false)
		if command(slow, tokens); left.Load() > 0 {
			if moment < 4 {
				t.Fatalf("the rival had only %d moments", moment-1)
			}
			return
		}
		h.wantRecorded(t, <-tokens, empty)
	}
}

func TestLXDMintRacesWithTheClosingOfTheLedger(t *testing.T) {
	t.Parallel()
	for _, slow := range []string{"mint", "sweep"} {
		t.Run("slow "+slow, func(t *testing.T) {
			onOwnHost(t, func(t *testing.T, h lxdHost) {
				mint := func(h lxdHost, tokens chan<- lab.Token) { tokens <- h.printed(t, "--name", "web") }
				sweep := func(h lxdHost, _ chan<- lab.Token) { h.sweep(t) }
				if slow == "mint" {
					h.rivalAtEachChange(t, mint, sweep)
				} else {
					h.rivalAtEachChange(t, sweep, mint)
				}
			})
		})
	}
}

// A mint chooses an anchor, a sweep finds that empty, and the sweep's request to delete it arrives after the mint.
func TestLXDMintLeavesAnAnchorThatIsAboutToGo(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h lxdHost) {
		decided, minted, sweeps := make(chan struct{}), make(chan struct{}), make(chan *lab.Process, 1)
		release := sync.OnceFunc(func() { close(minted) })
		defer release()
		sweeper := h.meanwhile(t, onImage(http.MethodDelete), func() { close(decided); <-minted })
		minter := h.meanwhile(t, onRecord(http.MethodPost), func() {
			sweeps <- lab.Start(t, sweeper.desk.Command("sweep"))
			select {
			case <-decided:
			case <-time.After(lab.Patience):
			}
		})
		empty := h.Contents(t)
		h.emptyLedger(t)
		token := minter.printed(t, "--name", "web")
		release()
		(<-sweeps).Wait(t).Expect(t, 0)
		h.wantRecorded(t, token, empty)
	})
}

func TestLXDSweepKilledWhileItClosesTheLedger(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h lxdHost) {
		empty, partly := h.Contents(t), 0
		for step := 1; ; step++ {
			h.emptyLedger(t)
			open := h.Contents(t)
			killed := lab.Trace{KillAfter: step}.Run(t, h.desk.Command("sweep")).Killed
			if now := h.Contents(t); killed && !reflect.DeepEqual(now, open) && !reflect.DeepEqual(now, empty) {
				partly++
				h.wantRecorded(t, h.printed(t, "--name", "web"), empty)
			} else if !killed {
				break
			}
			h.sweep(t)
		}
		if h.wantContents(t, empty); partly < 2 {
			t.Errorf("only %d kills left the ledger partly closed", partly)
		}
	})
}

func TestLXDMintWhoseAnchorIsRefused(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h lxdHost) {
		full := h.behind(t, func(w http.ResponseWriter, r *http.Request) bool {
			refused := onImage(http.MethodPost)(r)
			if refused {
				http.Error(w, `{"type": "error", "error_code": 500, "error": "no space left on device"}`, http.StatusInternalServerError)
			}
			return refused
		})
		empty := h.Contents(t)
		wantFailure(t, full.mint(t, "--name", "web"), exitRefused, "empty image", "no space left")
		h.wantContents(t, empty)
	})
}

func TestLXDDeletedAnchorCostsNoClientItsTrust(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h lxdHost) {
		instance := h.NewInstance(t)
		h.mintInto(t, instance)
		bootInstance(t, instance)
		h.Admin(t, "delete", instance.Name)
		h.Admin(t, "image", "delete", "--project=tokenjoin", strings.TrimSpace(h.Admin(t, "image", "list", "--project=tokenjoin", "--format=csv", "--columns=f")))
		h.printed(t, "--name", "web")
		h.wantSweep(t, map[string]string{"web": "pending"}, "--revoke-orphans")
		if clients := h.Certificates(t, instance.Name); len(clients) != 1 {
			t.Errorf("the client that lost its record has %v", clients)
		}
	})
}

// An upload fails to reach the member until the cluster has noticed, and no image can be deleted until it is back.
func TestLXDLedgerWhileAClusterMemberIsDown(t *testing.T) {
	onEachFlavor(t, func(t *testing.T, flavor lab.Flavor) {
		one, two := lab.StartCluster(t, flavor)
		h := hostOf(t, one)
		h.Configure(t, "cluster.offline_threshold", "11")
		empty := h.Contents(t)
		awaitOffline := func(want bool) {
			lab.Eventually(t, func() error {
				if members := h.Admin(t, "cluster", "list", "--format=csv"); strings.Contains(members, "OFFLINE") != want {
					return errors.New(members)
				}
				return nil
			})
		}
		two.Stop()
		h.wantOnlyToken(t, h.printed(t, "--name", "web"))
		awaitOffline(true)
		token := h.printed(t, "--name", "web", "--replace")
		two.Start(t)
		awaitOffline(false)
		h.wantRecorded(t, token, empty)
	})
}

// As in an apply that makes some joins and destroys others, the ledger is opened and closed over and over.
func TestLXDMintsAndRevocationsAtOnce(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h lxdHost) {
		empty := h.Contents(t)
		var workers sync.WaitGroup
		for i, name := range []string{"a", "b", "c"} {
			o := h.operator(t)
			workers.Go(func() {
				for round := range 8 {
					time.Sleep(time.Duration((round+i)%4) * 200 * time.Millisecond)
					_, err := o.Mint(t.Context(), lxd.MintRequest{Name: name, TTL: time.Hour})
					standing, lookErr := o.Look(t.Context(), name)
					if err := errors.Join(err, lookErr, o.Revoke(t.Context(), name)); err != nil || !standing.Ours || standing.State != operator.Pending {
						t.Errorf("%s stood as %+v in round %d: %v", name, standing, round, err)
						return
					}
				}
			})
		}
		workers.Wait()
		h.sweep(t)
		h.wantContents(t, empty)
	})
}
