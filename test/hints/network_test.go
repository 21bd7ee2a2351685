//go:build lab

package hints_test

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

var networkCures = []cure{
	{5, "the server could not be proven, so it was sent nothing", func(s *scene) {
		s.give(s.anyToken())
		another := lab.WriteFile(s, s.path("ca.pem"), lab.NewKeyPair(s, time.Now()).Certificate)
		s.configure("vault: {ca_file: %s}", another)
		s.fails()
		s.configure("vault: {ca_file: %s}", s.vault().CAFile)
		s.cured()
	}},
	{5, "not the expected server", func(s *scene) {
		mint := func(env string) lab.Result {
			cmd := s.vault().Tokenjoin("mint", "vault", "--policy", "web", once)
			cmd.Env = append(cmd.Env, env)
			return lab.Exec(s, cmd)
		}
		s.shows(mint("VAULT_CACERT="))
		s.succeeds(mint("VAULT_CACERT=" + s.vault().CAFile))
	}},
	{75, "cannot reach the server", func(s *scene) {
		s.give(s.vault().Mint(s, "--policy", "web", "--address", lab.FreeAddress()))
		s.fails()
		s.cured("--address", s.vault().Address())
	}},
	{75, "the server is busy", func(s *scene) {
		front, relieve := s.busyNomad("/v1/")
		s.give(s.nomadTicket("--address", front))
		s.fails()
		relieve()
		s.cured()
	}},
	{3, "was taken away before the join had finished", func(s *scene) {
		front, relieve := s.busyNomad(exchangePath)
		s.give(s.nomadTicket("--address", front))
		s.join().Expect(s, 75)
		relieve()
		lab.Must(s, os.Remove(s.tokenFile))
		s.fails()
		s.give(s.token)
		s.cured()
	}},
	{75, "another tokenjoin is still at work", func(s *scene) {
		front, arrived, release := s.holdExchange()
		s.give(s.nomadTicket("--address", front))
		other := lab.Start(s, s.JoinCommand(patiently))
		arrived()
		s.fails(briefly)
		release()
		other.Wait(s).Expect(s, 0)
		s.cured()
	}},
}

// busyNomad returns an address of Nomad's that answers 503 for the paths that start so, until it is relieved.
func (s *scene) busyNomad(prefix string) (address string, relieve func()) {
	var relieved atomic.Bool
	return s.nomad().Front(s, func(w http.ResponseWriter, r *http.Request) bool {
		if relieved.Load() || !strings.HasPrefix(r.URL.Path, prefix) {
			return false
		}
		w.WriteHeader(http.StatusServiceUnavailable)
		return true
	}), func() { relieved.Store(true) }
}

// holdExchange returns an address of Nomad's at which the request that spends a token waits to be released.
func (s *scene) holdExchange() (address string, awaitArrival, release func()) {
	var arrived atomic.Bool
	held, release := context.WithCancel(s.Context())
	address = s.nomad().Front(s, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == exchangePath {
			arrived.Store(true)
			<-held.Done()
		}
		return false
	})
	return address, func() {
		lab.Eventually(s, func() error {
			if !arrived.Load() {
				return errors.New("the token was not sent")
			}
			return nil
		})
	}, release
}
