//go:build lab

package sources_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// offline fails if a run makes a request of the service.
func (g cloudGuest) offline(t *testing.T, run func(*testing.T, ...string) lab.Result) lab.Result {
	t.Helper()
	before := g.service.Requests()
	result := run(t).Expect(t, 0)
	if n := g.service.Requests() - before; n != 0 {
		t.Fatalf("%d requests from %v", n, result)
	}
	return result
}

func answering(status int) func(http.ResponseWriter, *http.Request) bool {
	return func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(status)
		return true
	}
}

func TestMetadataIsLeftAloneOnceJoined(t *testing.T) {
	t.Parallel()
	for name, local := range map[string]string{
		"with no local settings": "",
		"with local settings":    "joins: {default: {owner: root}}",
		"named":                  "joins: {default: {source: {metadata: ec2}}}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := onCloud(t, lab.EC2)
			g.configure(t, local)
			out, token := g.Out, g.server.Mint(t)
			g.Out = ""
			settings := fmt.Sprintf("  joins: {default: {out: %s, owner: %s, lxd: {remote: cloudy}}}\n", out, lab.User)
			g.service.Set(userDataWith(token.Text())+settings, nil)
			g.wantSpent(t, token, g.join(t))
			before := e2e.Tree(t, out, g.State)
			if config := before[filepath.Join(out, "config.yml")]; !strings.Contains(config.Content, "cloudy") ||
				config.Owner[0] != lab.UserID {
				t.Fatalf("the settings in the user-data were not used: %+v", config)
			}

			g.service.Set("#cloud-config\ntokenjoin:\n"+settings, nil)
			e2e.WantCopy(t, g.offline(t, g.join), "read-only")
			e2e.WantCopy(t, g.offline(t, g.status), "read-only")
			g.service.Intercept(answering(http.StatusForbidden))
			e2e.WantCopy(t, g.status(t, "--verify"), "read-only")
			g.join(t, "--refresh", "--timeout=0")
			if !maps.Equal(before, e2e.Tree(t, out, g.State)) {
				t.Error("a run that did not hear from the service changed the credentials or the journal")
			}

			g.service.Intercept(nil)
			e2e.WantCopy(t, g.status(t, "--verify"), "erased")
			e2e.WantCopy(t, g.join(t, "--refresh").Expect(t, 0), "erased")
			e2e.WantCopy(t, g.offline(t, g.status), "erased")
		})
	}
}

func TestMetadataLeavesLocalSettingsInForce(t *testing.T) {
	t.Parallel()
	g := onCloud(t, lab.GCE)
	token := g.server.Mint(t)
	g.service.Set(userDataWith(token.Text()), nil)
	g.wantSpent(t, token, g.join(t))

	g.configure(t, "joins: {default: {lxd: {remote: renamed}}}")
	result := g.offline(t, g.join)
	e2e.WantCopy(t, result, "read-only")
	if !strings.Contains(lab.ReadFile(t, filepath.Join(g.Out, "config.yml")), "renamed") {
		t.Errorf("the new setting was not applied by %v", result)
	}
}

func TestMetadataIsAskedAgainByACopyOrOnRequest(t *testing.T) {
	t.Parallel()
	g := onCloud(t, lab.OpenStack)
	offer := func() lab.Token {
		token := g.server.Mint(t)
		g.service.Set(userDataWith(token.Text()), nil)
		return token
	}
	g.wantSpent(t, offer(), g.join(t))

	token := offer()
	g.wantUnspent(t, g.offline(t, g.join), token)
	if result := g.join(t, "--refresh").Expect(t, 0); g.server.Pending(t, token) {
		t.Errorf("the new token was not taken up by %v", result)
	}

	g.SetDMI(t, map[string]string{"product_uuid": "that of a copy"})
	g.wantSpent(t, offer(), g.join(t))
	g.offline(t, g.join)
}

func TestMetadataIsAskedUntilItsLastJoinIsMade(t *testing.T) {
	t.Parallel()
	g := onCloud(t, lab.EC2)
	dir, late := g.Out, lab.FreeAddress()
	g.Out = ""
	g.configure(t, fmt.Sprintf("joins: {first: {out: %s/first}}", dir))
	first, second := g.server.Mint(t), g.server.Mint(t)
	g.service.Set(fmt.Sprintf(
		"#cloud-config\ntokenjoin:\n  joins:\n    first: {token: %s}\n    second: {token: %s, out: %s/second}\n",
		first.Text(), second.At(late).Text(), dir), nil)

	result := g.join(t, "--timeout=0").Expect(t, e2e.ExitUnreached)
	if g.server.Pending(t, first) {
		t.Fatalf("the first join was not made by %v", result)
	}
	lab.NewProxy(t, late, g.server.Address)
	g.wantSpent(t, second, g.join(t))

	// The config on the machine may order a join after one that only the user-data has.
	g.configure(t, fmt.Sprintf("joins: {first: {out: %s/first, after: [second]}}", dir))
	g.offline(t, g.join)
}

func TestMetadataThatFailsHoldsNothingUp(t *testing.T) {
	t.Parallel()
	elsewhere := lab.StartMetadata(t, lab.Hetzner, lab.FreeAddress())
	t.Cleanup(func() {
		if elsewhere.Requests() != 0 {
			t.Error("a redirect was followed")
		}
	})
	serving := func(handler http.HandlerFunc) string {
		service := lab.StartMetadata(t, lab.Hetzner, lab.FreeAddress())
		service.Intercept(func(w http.ResponseWriter, r *http.Request) bool { handler(w, r); return true })
		return service.Address
	}
	for cause, address := range map[string]string{
		"connection refused": lab.FreeAddress(),
		"timeout":            lab.BlackHole(t),
		"timed out":          serving(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }),
		"403 Forbidden": serving(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusForbidden)
		}),
		"302 Found": serving(func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "http://"+elsewhere.Address+r.URL.Path, http.StatusFound)
		}),
		"4 MiB": serving(func(w http.ResponseWriter, _ *http.Request) {
			for chunk := make([]byte, 1<<20); ; {
				if _, err := w.Write(chunk); err != nil {
					return
				}
			}
		}),
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			g := newGuest(t)
			g.SetDMI(t, lab.Hetzner.DMI)
			g.GiveConfig(t, fmt.Sprintf("metadata: {address: %q}", address))
			// A run that waited for the service would outlast the lab's patience.
			if result := g.join(t, "--if-present", "--timeout=1h").
				Expect(t, 0); !strings.Contains(result.Stderr, cause) {
				t.Errorf("want %q from %v", cause, result)
			}
			token := g.server.Mint(t)
			lab.WriteFile(t, g.Path("/run/tokenjoin/token"), token.Text())
			g.wantSpent(t, token, g.join(t, "--timeout=1h"))
		})
	}
}

func TestMetadataThatIsNotReadyIsWaitedFor(t *testing.T) {
	t.Parallel()
	for status, cloud := range map[int]lab.Cloud{410: lab.Azure, 429: lab.EC2, 500: lab.OpenStack, 503: lab.GCE} {
		t.Run(cloud.Name, func(t *testing.T) {
			t.Parallel()
			g := onCloud(t, cloud)
			token := g.server.Mint(t)
			g.service.Set(userDataWith(token.Text()), nil)
			g.service.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
				if status == http.StatusTooManyRequests {
					w.Header().Set("Retry-After", "3")
				}
				return answering(status)(w, r)
			})
			e2e.WantFailure(t, g.Exec(t, g.JoinCommand("--if-present", e2e.Once)), e2e.ExitUnreached, fmt.Sprint(status))

			run := g.Start(t, g.JoinCommand("--if-present"))
			lab.Eventually(t, func() error {
				if !strings.Contains(run.Stderr(), "next try") {
					return errors.New("it is not waiting")
				}
				return nil
			})
			g.service.Intercept(nil)
			g.wantSpent(t, token, run.Wait(t))

			// It holds up no token that is at hand.
			g = onCloud(t, cloud)
			g.service.Intercept(answering(status))
			token = g.server.Mint(t)
			lab.WriteFile(t, g.Path("/run/tokenjoin/token"), token.Text())
			g.wantSpent(t, token, g.join(t, "--timeout=1h"))
		})
	}
}

func TestMetadataIsNotGivenUpOnBeforeTheNetworkIsUp(t *testing.T) {
	t.Parallel()
	g := onCloud(t, lab.Hetzner)
	unplugged := g.JoinCommand("--if-present", e2e.Briefly)
	unplugged.Args = append([]string{"unshare", "--net"}, unplugged.Args...)
	e2e.WantFailure(t, g.Exec(t, unplugged), e2e.ExitUnreached, "hetzner", "network is unreachable")
}

func TestMetadataThatIsNamedIsWaitedFor(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]string{
		"as the cloud": "metadata: {address: %q, cloud: ec2}",
		"by a join":    "metadata: {address: %q}\njoins: {default: {source: {metadata: ec2}}}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, address := newGuest(t), lab.FreeAddress()
			g.GiveConfig(t, fmt.Sprintf(config, address))
			e2e.WantFailure(t, g.Join(t, e2e.Briefly, "--if-present"), e2e.ExitUnreached, address, "http-endpoint")

			run := lab.Start(t, g.JoinCommand("--if-present"))
			e2e.AwaitProgress(t, run)
			token, service := g.server.Mint(t), lab.StartMetadata(t, lab.EC2, lab.FreeAddress())
			service.Set(userDataWith(token.Text()), nil)
			lab.NewProxy(t, address, service.Address)
			g.wantSpent(t, token, run.Wait(t))
		})
	}
}

func TestMetadataNamedByOneJoinDoesNotHoldUpAnother(t *testing.T) {
	t.Parallel()
	g := newGuest(t)
	token, out := g.server.Mint(t), g.Out
	g.Out = ""
	g.GiveConfig(t, fmt.Sprintf("metadata: {address: %q}\njoins: {cloudy: {source: {metadata: gce}}, local: {out: %s}}",
		lab.FreeAddress(), out))
	lab.WriteFile(t, g.Path("/run/tokenjoin/local.token"), token.Text())
	if result := g.join(t, "--timeout=0").Expect(t, e2e.ExitUnreached); g.server.Pending(t, token) {
		t.Errorf("the local token was held up in %v", result)
	}
}

func TestMetadataRidesOutThrottlingAndAnExpiredSession(t *testing.T) {
	t.Parallel()
	g := onCloud(t, lab.EC2)
	token := g.server.Mint(t)
	g.service.Set(userDataWith(token.Text()), nil)
	var seen atomic.Int32
	g.service.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		switch seen.Add(1) {
		case 1:
			return answering(http.StatusServiceUnavailable)(w, r)
		case 3:
			return answering(http.StatusTooManyRequests)(w, r)
		case 5:
			g.service.ExpireSessions()
		}
		return false
	})
	g.wantSpent(t, token, g.join(t, "--timeout=0"))
}

func TestMetadataThatFaltersKeepsItsTokenOnOffer(t *testing.T) {
	t.Parallel()
	g := onCloud(t, lab.DigitalOcean)
	token, late := g.server.Mint(t), lab.FreeAddress()
	g.service.Set(userDataWith(token.At(late).Text()), nil)
	g.service.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		return g.service.Requests() > 1 && answering(http.StatusForbidden)(w, r)
	})
	// The server is out of reach until the service has failed.
	lab.NewProxy(t, late, g.server.Address).DropWhen(func(lab.Moment) bool { return g.service.Requests() < 2 })
	g.wantSpent(t, token, g.join(t, "--if-present"))
}
