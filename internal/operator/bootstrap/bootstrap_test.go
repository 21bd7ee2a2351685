package bootstrap_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator/bootstrap"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

var none secret.Value

// atEachPoint calls test once for each point of a run, with a hook that upsets the run there. test reports
// whether the token was lost, and the result is the points at which it was.
func atEachPoint(
	t *testing.T, upset func() error, test func(t *testing.T, hook func(string) error) (lost bool),
) (losses []string) {
	t.Helper()
	for n, reached := 1, "start"; reached != ""; n++ {
		reached = ""
		synctest.Test(t, func(t *testing.T) {
			seen := 0
			if test(t, func(point string) error {
				if seen++; seen != n {
					return nil
				}
				reached = point
				return upset()
			}) {
				losses = append(losses, reached)
			}
		})
	}
	return losses
}

func kill() error { panic(errKilled) }

func wantLosses(t *testing.T, f flavor, got []string, onOldServer ...string) {
	t.Helper()
	if f.takesSecret {
		onOldServer = nil
	}
	if !slices.Equal(got, onOldServer) {
		t.Errorf("want the token lost at %q, got %q", onOldServer, got)
	}
}

// finish runs again, and reports whether that was told to reset the cluster.
func finish(t *testing.T, c *cluster, store bootstrap.Store) (lost bool) {
	t.Helper()
	result, err := process{cluster: c, Store: store}.run(t.Context(), none)
	if errors.Is(err, bootstrap.ErrOtherSecret) && strings.Contains(fault.Of(err).Hint, "`echo 7 >") {
		return true
	} else if err != nil {
		t.Fatal(err)
	}
	c.wantOnly(t, store, result)
	return false
}

func TestUpsetAtEachPoint(t *testing.T) {
	var stop context.CancelFunc
	for name, c := range map[string]struct {
		upset  func() error
		window []string
	}{
		"killed":    {kill, []string{"after bootstrap", "before update"}},
		"no answer": {func() error { return fault.New(fault.Unreachable, "timeout") }, []string{"after bootstrap"}},
		"signal":    {func() error { stop(); return nil }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			eachFlavor(t, func(t *testing.T, f flavor) {
				wantLosses(t, f, atEachPoint(t, c.upset, func(t *testing.T, hook func(string) error) bool {
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					stop = cancel
					cluster, store := newCluster(f), new(shared)
					_, _ = process{cluster, store, hook}.run(ctx, none)
					return finish(t, cluster, store)
				}), c.window...)
			})
		})
	}
}

func TestThreeAtOnce(t *testing.T) {
	eachFlavor(t, func(t *testing.T, f flavor) {
		for seed := range uint64(1000) {
			synctest.Test(t, func(t *testing.T) {
				c, store := newCluster(f), new(shared)
				var results [3]bootstrap.Result
				var errs [3]error
				var wg sync.WaitGroup
				for i := range results {
					random := rand.New(rand.NewPCG(seed, uint64(i)))
					wg.Go(func() {
						results[i], errs[i] = process{c, store, func(string) error {
							time.Sleep(time.Duration(random.ExpFloat64() * float64(time.Millisecond<<random.IntN(7))))
							return nil
						}}.run(t.Context(), none)
					})
				}
				wg.Wait()
				if err := errors.Join(errs[:]...); err != nil {
					t.Fatalf("seed %d: %v", seed, err)
				}
				for _, result := range results {
					c.wantOnly(t, store, result)
				}
			})
		}
	})
}

func TestAnswerOutlastsAFullDisk(t *testing.T) {
	for name, repaired := range map[string]time.Duration{"repaired": time.Minute, "never repaired": time.Hour} {
		t.Run(name, func(t *testing.T) {
			eachFlavor(t, func(t *testing.T, f flavor) {
				synctest.Test(t, func(t *testing.T) {
					ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
					defer cancel()
					c, store, start := newCluster(f), new(shared), time.Now()
					_, err := process{c, store, func(point string) error {
						if c.done && point == "before update" && time.Since(start) < repaired {
							return errors.New("the disk is full")
						}
						return nil
					}}.run(ctx, none)
					want := f == flavor{} && repaired == time.Hour
					said, lost := err != nil && strings.Contains(err.Error(), "is lost"), finish(t, c, store)
					if said != want || lost != want {
						t.Errorf("want lost %t, got %t and %v", want, lost, err)
					}
				})
			})
		})
	}
}

func TestSuppliedSecret(t *testing.T) {
	eachFlavor(t, func(t *testing.T, f flavor) {
		c, supplied := newCluster(f), secret.NewUUID()
		_, err := process{cluster: c, Store: new(bootstrap.Nowhere)}.run(t.Context(), supplied)
		if f == (flavor{}) {
			if !fault.Is(err, fault.Refused) || !strings.Contains(err.Error(), "too old") {
				t.Errorf("got %v", err)
			}
		} else if err != nil || len(c.tokens) != 1 || c.tokens[supplied.Reveal()] == "" {
			t.Errorf("got %v and %d tokens", err, len(c.tokens))
		}

		c, other := newCluster(f), secret.NewUUID()
		store := &shared{bootstrap.Held{Secret: other}}
		_, err = (process{cluster: c, Store: store}).run(t.Context(), supplied)
		if !errors.Is(err, bootstrap.ErrMismatch) || c.done || !store.held.Secret.Equal(other) {
			t.Errorf("want a mismatch and no change, got %v", err)
		}
	})
}

func TestSecretWrittenMeanwhileIsNotReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, store, theirs := newCluster(flavor{true, true}), new(shared), secret.NewUUID()
		result, err := process{c, store, func(point string) error {
			if point == "after bootstrap" {
				store.held.Secret = theirs
			}
			return nil
		}}.run(t.Context(), none)
		if err != nil || !store.held.Secret.Equal(theirs) {
			t.Fatalf("want their secret kept, got %v", err)
		}
		c.wantOnly(t, store, result)
	})
}
