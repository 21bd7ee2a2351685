//go:build lab

package lxd_test

import (
	"errors"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func onImage(method string) func(*http.Request) bool {
	return func(r *http.Request) bool {
		return r.Method == method && strings.HasPrefix(r.URL.Path, "/1.0/images") && !onRecord(method)(r)
	}
}

func TestLXDMintRacesWithTheClosingOfTheLedger(t *testing.T) {
	t.Parallel()
	for _, slow := range []string{"mint", "sweep"} {
		t.Run("slow "+slow, func(t *testing.T) {
			onOwnHost(t, func(t *testing.T, h e2e.LXDHost) {
				mint := func(h e2e.LXDHost, tokens chan<- lab.Token) { tokens <- h.Printed(t, "--name", "web") }
				sweep := func(h e2e.LXDHost, _ chan<- lab.Token) { h.Sweep(t) }
				if slow == "mint" {
					h.RivalAtEachChange(t, mint, sweep)
				} else {
					h.RivalAtEachChange(t, sweep, mint)
				}
			})
		})
	}
}

// A mint chooses an anchor, a sweep finds that empty, and the sweep's request to delete it arrives after the mint.
func TestLXDMintLeavesAnAnchorThatIsAboutToGo(t *testing.T) {
	onOneOwnHost(t, lab.LXD, func(t *testing.T, h e2e.LXDHost) {
		decided, minted, sweeps := make(chan struct{}), make(chan struct{}), make(chan *lab.Process, 1)
		release := sync.OnceFunc(func() { close(minted) })
		defer release()
		sweeper := h.Meanwhile(t, onImage(http.MethodDelete), func() { close(decided); <-minted })
		minter := h.Meanwhile(t, onRecord(http.MethodPost), func() {
			sweeps <- lab.Start(t, sweeper.Desk.Command("sweep"))
			select {
			case <-decided:
			case <-time.After(lab.Patience):
			}
		})
		empty := h.Contents(t)
		h.EmptyLedger(t)
		token := minter.Printed(t, "--name", "web")
		release()
		(<-sweeps).Wait(t).Expect(t, 0)
		h.WantRecorded(t, token, empty)
	})
}

func TestLXDSweepKilledWhileItClosesTheLedger(t *testing.T) {
	onOneOwnHost(t, lab.Incus, func(t *testing.T, h e2e.LXDHost) {
		empty, partly := h.Contents(t), 0
		var killer lab.Killer
		for {
			h.EmptyLedger(t)
			open := h.Contents(t)
			killed := killer.Run(t, h.Desk.Command("sweep")).Killed
			if now := h.Contents(t); killed && !reflect.DeepEqual(now, open) && !reflect.DeepEqual(now, empty) {
				partly++
				h.WantRecorded(t, h.Printed(t, "--name", "web"), empty)
			} else if !killed {
				break
			}
			h.Sweep(t)
		}
		if h.WantContents(t, empty); partly < 2 {
			t.Errorf("only %d kills left the ledger partly closed", partly)
		}
	})
}

func TestLXDMintWhoseAnchorIsRefused(t *testing.T) {
	onOneOwnHost(t, lab.LXD, func(t *testing.T, h e2e.LXDHost) {
		full := h.Behind(t, func(w http.ResponseWriter, r *http.Request) bool {
			refused := onImage(http.MethodPost)(r)
			if refused {
				http.Error(w, `{"type": "error", "error_code": 500, "error": "no space left on device"}`,
					http.StatusInternalServerError)
			}
			return refused
		})
		empty := h.Contents(t)
		e2e.WantFailure(t, full.RunMint(t, "--name", "web"), e2e.ExitRefused, "empty image", "no space left")
		h.WantContents(t, empty)
	})
}

func TestLXDDeletedAnchorCostsNoClientItsTrust(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h e2e.LXDHost) {
		instance := h.NewInstance(t)
		h.MintInto(t, instance)
		bootInstance(t, instance)
		h.Admin(t, "delete", instance.Name)
		h.Admin(t, "image", "delete", "--project=tokenjoin",
			strings.TrimSpace(h.Admin(t, "image", "list", "--project=tokenjoin", "--format=csv", "--columns=f")))
		h.Printed(t, "--name", "web")
		h.WantSweep(t, map[string]string{"web": "pending"}, "--revoke-orphans")
		if clients := h.Certificates(t, instance.Name); len(clients) != 1 {
			t.Errorf("the client that lost its record has %v", clients)
		}
	})
}

// An upload fails to reach the member until the cluster has noticed, and no image can be deleted until it is back.
func TestLXDLedgerWhileAClusterMemberIsDown(t *testing.T) {
	e2e.OnEachFlavor(t, func(t *testing.T, flavor lab.Flavor) {
		one, two := lab.StartCluster(t, flavor)
		h := e2e.HostOf(t, one)
		h.Configure(t, "cluster.offline_threshold", "11")
		empty := h.Contents(t)
		awaitOffline := func(want bool) {
			lab.Eventually(t, func() error {
				if members := h.Admin(t, "cluster", "list", "--format=csv"); strings.Contains(members,
					"OFFLINE") != want {
					return errors.New(members)
				}
				return nil
			})
		}
		two.Stop()
		h.WantOnlyToken(t, h.Printed(t, "--name", "web"))
		awaitOffline(true)
		token := h.Printed(t, "--name", "web", "--replace")
		two.Start(t)
		awaitOffline(false)
		h.WantRecorded(t, token, empty)
	})
}

// As in an apply that makes some joins and destroys others, the ledger is opened and closed over and over.
func TestLXDMintsAndRevocationsAtOnce(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h e2e.LXDHost) {
		empty := h.Contents(t)
		var workers sync.WaitGroup
		for i, name := range []string{"a", "b", "c"} {
			o := h.Operator(t)
			workers.Go(func() {
				for round := range 8 {
					time.Sleep(time.Duration((round+i)%4) * 200 * time.Millisecond)
					_, err := o.Mint(t.Context(), lxd.MintRequest{Name: name, TTL: time.Hour})
					standing, lookErr := o.Look(t.Context(), name)
					if err := errors.Join(err, lookErr, o.Revoke(t.Context(), name)); err != nil || !standing.Ours ||
						standing.State != operator.Pending {
						t.Errorf("%s stood as %+v in round %d: %v", name, standing, round, err)
						return
					}
				}
			})
		}
		workers.Wait()
		h.Sweep(t)
		h.WantContents(t, empty)
	})
}
