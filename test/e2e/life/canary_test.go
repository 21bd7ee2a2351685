//go:build lab

package life_test

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func (e *entrant) watched(t *testing.T) *watch {
	w := newWatch(t, e.Machine)
	w.won = slices.Clone(e.secrets)
	return w
}

func TestCanaryThroughAJoinsLife(t *testing.T) {
	inEachWay(t, func(t *testing.T, e *entrant) {
		w := e.watched(t)
		want := func(exit int, command func() *exec.Cmd) {
			t.Helper()
			for _, result := range w.inEachVoice(t, command) {
				result.Expect(t, exit)
			}
		}
		join := func(flags ...string) func() *exec.Cmd { return func() *exec.Cmd { return e.JoinCommand(flags...) } }
		plain := func(args ...string) func() *exec.Cmd {
			return func() *exec.Cmd { return e.Command(append(args, "--state-dir", e.State)...) }
		}

		if e.agent == nil { // with one, tokenjoin asks no server
			for exit, address := range map[int]string{e2e.ExitUnreached: lab.FreeAddress(),
				e2e.ExitUnproven: lab.ServeTLS(t, e2e.NewPair(t), nil)} {
				e.aim(t, address)
				w.expect(t, e.give(t, address))
				want(exit, join(e2e.Once))
			}
		}
		e.aim(t, e.address, w.children())
		if token := w.expect(t, e.give(t, e.address)); token != "" {
			file := e.GiveToken(t, token+".x")
			want(e2e.ExitUsage, join())
			want(e2e.ExitUsage, func() *exec.Cmd { return e.Command("inspect", file) })
			want(e2e.ExitUsage, func() *exec.Cmd { return e.Command("join", "--state-dir", e.State, token) })
			e.GiveConfig(t, "token: "+token)
			want(e2e.ExitUsage, join())
			e.aim(t, e.address, w.children())
			lab.Must(t, os.Remove(file))
			want(e2e.ExitNoToken, join(e2e.Once))
			if e.agent == nil {
				e.GiveToken(t, w.expect(t, forged(t, token)))
				want(e2e.ExitRefused, join())
			}
			e.GiveToken(t, token)
			want(0, func() *exec.Cmd { return e.Command("inspect", file) })
		}
		repair := lab.MakeReadOnly(t, e.Out)
		want(e2e.ExitLocal, join())
		repair()
		want(0, plain(append([]string{"check", "--out", e.Out}, e.Flags...)...))

		e.aim(t, e.address, strings.Replace(w.children(), "[hook]", "[hook], ['false']", 1))
		if e.agent != nil {
			want(e2e.ExitPending, join(e2e.Once))
			// Until the agent has redeemed it, the token is in the journal's answer.
			clear(w.state)
		} else {
			want(e2e.ExitPending, join())
		}
		e.aim(t, e.address, w.children())
		w.note(t, e.await(t, lab.Start(t, e.JoinCommand()))).Expect(t, 0)
		if e.agent != nil {
			w.won = append(w.won, e.agentSecrets(t)...)
		}
		if len(w.won) == len(e.secrets) {
			t.Fatal("the credentials that were won are not known")
		}

		want(0, join())
		want(0, plain("status"))
		want(0, plain("status", "--verify"))
		want(0, plain("redact"))
		w.inEachVoice(t, func() *exec.Cmd { return e2e.Tending(e.Machine, "renew", "--force") })
		want(0, func() *exec.Cmd { return e2e.Tending(e.Machine, "leave") })
		want(0, plain("reset"))

		for _, spy := range []string{"bin/hook", "bin/systemd-creds"} {
			if !strings.Contains(lab.ReadFile(t, w.file("children")), spy) {
				t.Errorf("%s never ran", spy)
			}
		}
		w.wantNoLeak(t)
	})
}

// An echo answers each kind of request once with each of some errors, which quote the request.
type echo struct {
	statuses []int

	mu   sync.Mutex
	seen map[string]int
	all  []string
}

func newEcho(statuses ...int) *echo { return &echo{statuses: statuses, seen: map[string]int{}} }

// anyID is what makes two requests of one kind differ.
var anyID = regexp.MustCompile(`[0-9a-f-]{16,}`)

func (e *echo) intercept(w http.ResponseWriter, r *http.Request) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	kind, quoted := r.Method+" "+anyID.ReplaceAllString(r.URL.Path, ""), ""
	for name, values := range r.Header {
		if strings.HasSuffix(name, "-Token") || name == "Authorization" {
			quoted += values[0] + " "
		}
	}
	if e.seen[kind] == len(e.statuses) || quoted == "" && r.ContentLength == 0 {
		return false
	}
	body, _ := io.ReadAll(r.Body)
	quoted += string(body) + " " + r.URL.String()
	status := e.statuses[e.seen[kind]]
	e.seen[kind]++
	e.all = append(e.all, quoted)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).
		Encode(map[string]any{"error": quoted, "errors": []string{quoted}, "error_code": status, "type": "error"})
	return true
}

func (e *echo) quoted() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.all)
}

// exhaust repeats a command, in one voice after another, until a run meets no echo.
func (e *echo) exhaust(t *testing.T, w *watch, command func() *exec.Cmd) {
	for v, before := forPeople, -1; before != len(e.quoted()) && v < 30; v++ {
		before = len(e.quoted())
		w.note(t, lab.Exec(t, v.of(command())))
	}
}

func TestCanaryWhenTheServerEchoesTheRequest(t *testing.T) {
	inEachWay(t, func(t *testing.T, e *entrant) {
		w, server := e.watched(t), newEcho(http.StatusBadGateway, http.StatusBadRequest, http.StatusForbidden)
		front := e.front(t, server.intercept)
		e.aim(t, front)
		w.expect(t, e.give(t, front))
		server.exhaust(t, w, func() *exec.Cmd { return e.JoinCommand(e2e.Once) })
		server.exhaust(t, w, func() *exec.Cmd {
			return e.Command("status", "--verify", "--state-dir", e.State, e2e.Once)
		})
		server.exhaust(t, w, func() *exec.Cmd { return e2e.Tending(e.Machine, "renew", "--force", e2e.Once) })
		server.exhaust(t, w, func() *exec.Cmd { return e2e.Tending(e.Machine, "leave", e2e.Once) })

		if leaks(map[string]string{"": strings.Join(server.quoted(), "\n")}, slices.Concat(w.tokens, w.won)) == nil {
			t.Errorf("no secret was echoed: %q", server.quoted())
		}
		w.wantNoLeak(t)
	}, "consul-auto-config", "nomad-client")
}

func TestCanaryWhenAJoinCrashes(t *testing.T) {
	inEachWay(t, func(t *testing.T, e *entrant) {
		w, held := e.watched(t), make(chan struct{}, 2)
		front := e.front(t, func(_ http.ResponseWriter, r *http.Request) bool {
			if r.Method == http.MethodGet {
				return false
			}
			_, _ = io.Copy(io.Discard, r.Body)
			held <- struct{}{}
			<-r.Context().Done()
			return true
		})
		e.aim(t, front)
		w.expect(t, e.give(t, front))
		for _, signal := range []syscall.Signal{syscall.SIGQUIT, syscall.SIGABRT} {
			result, dumped := lab.Crash(t, e.JoinCommand(), signal, func(output string) bool {
				return len(held) > 0 || e.agent != nil && output != "" && e2e.Exists(e.agentReads)
			})
			if len(held) > 0 {
				<-held
			}
			if dumped || !strings.Contains(w.note(t, result).Stderr, "goroutine ") {
				t.Errorf("want a traceback and no core from %s", signal)
			}
		}
		if e.agent != nil {
			clear(w.state)
		}
		w.wantNoLeak(t)
	})
}

// deliverEverywhere mints in each voice, to another place each time.
func deliverEverywhere(t *testing.T, kind, key string, env []string, flags func() []string, operators ...string) {
	m, host := lab.NewMachine(t), e2e.SharedServer(t, lab.LXD)
	m.Env = slices.Concat(env, host.AdminCommand(t).Env)
	w := newWatch(t, m)
	w.won = operators
	for v := range voices {
		instance, file := host.NewInstance(t), filepath.Join(lab.Dir(t), "token")
		mint := func(to ...string) {
			w.note(t, lab.Exec(t, v.of(m.Command(slices.Concat([]string{"mint", kind}, flags(), to)...)))).Expect(t, 0)
		}
		if mint("--instance", instance.Name); v == toJournal {
			mint("--cloud-config", "--file", file)
		} else {
			mint("--file", file)
		}
		words := strings.Fields(lab.ReadFile(t, file))
		w.expect(t, instance.Get(t, key))
		w.expect(t, strings.Trim(slices.MaxFunc(words, func(a, b string) int { return len(a) - len(b) }), `"'`))
		lab.Must(t, os.Remove(file))
	}
	w.wantNoLeak(t)
}

func TestCanaryWhenMinting(t *testing.T) {
	t.Run("lxd", func(t *testing.T) {
		t.Parallel()
		deliverEverywhere(t, "lxd", e2e.TokenKey, nil, func() []string {
			return []string{"--name", lab.UniqueName("client")}
		})
	})
	e2e.InEachMode(t, func(t *testing.T, m e2e.TicketMode) {
		deliverEverywhere(t, m.Kind, m.Key(), m.Env, func() []string { return m.Flags }, m.Getenv(m.TokenVariable),
			e2e.WrappedPassword, e2e.SharedConsul(t).GossipKey)
	})
}

func TestCanaryWhenTheServerEchoesAMint(t *testing.T) {
	secretField := regexp.MustCompile(`(?i)(?:secret_?id|token)":"([^"]{20,})"`)
	e2e.InEachMode(t, func(t *testing.T, mode e2e.TicketMode) {
		m, server := lab.NewMachine(t), newEcho(http.StatusBadRequest)
		switch mode.Kind {
		case "consul":
			m.Env = mode.With("CONSUL_HTTP_ADDR=https://" + e2e.SharedConsul(t).Front(t, server.intercept)).Env
		case "vault":
			m.Env = mode.With("VAULT_ADDR=https://" + vaultEntrant(t).front(t, server.intercept)).Env
		default:
			m.Env = mode.With("NOMAD_ADDR=https://"+e2e.SharedNomadCluster(t).
				Front(t, server.intercept), "NOMAD_TLS_SERVER_NAME="+lab.NomadServerName).Env
		}
		w := newWatch(t, m)
		server.exhaust(t, w, func() *exec.Cmd {
			return m.Command(slices.Concat([]string{"mint", mode.Kind, "--file", w.file("token")}, mode.Flags)...)
		})
		w.expect(t, strings.TrimSpace(lab.ReadFile(t, w.file("token"))))
		w.won = append(w.won, mode.Getenv(mode.TokenVariable))
		for _, field := range secretField.FindAllStringSubmatch(strings.Join(server.quoted(), "\n"), -1) {
			w.won = append(w.won, field[1])
		}
		w.wantNoLeak(t)
	})
}

// The one request of an LXD mint that holds the token is the edit of the instance.
func TestCanaryWhenLXDEchoesADelivery(t *testing.T) {
	t.Parallel()
	server := newEcho(slices.Repeat([]int{http.StatusBadRequest}, 1000)...)
	h := e2e.HostOf(t, e2e.SharedServer(t, lab.LXD)).Behind(t, func(w http.ResponseWriter, r *http.Request) bool {
		return r.Method == http.MethodPatch && server.intercept(w, r)
	})
	instance, w := h.NewInstance(t), newWatch(t, h.Desk)
	for _, result := range w.inEachVoice(t, func() *exec.Cmd { return h.MintCommand("--instance", instance.Name) }) {
		result.Expect(t, e2e.ExitRefused)
	}
	echoed := regexp.MustCompile(`eyJ[^"]+`).FindAllString(strings.Join(server.quoted(), "\n"), -1)
	if len(echoed) == 0 {
		t.Fatal("no token was echoed")
	}
	for _, token := range slices.Compact(echoed) {
		w.expect(t, token)
	}
	w.wantNoLeak(t)
	h.WantNothingFor(t, instance.Name)
}
