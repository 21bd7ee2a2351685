package pinned_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// network leads every address on the host "up" to s, and refuses all others.
func (s *server) network() pinned.Network {
	return pinned.Network{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		if !strings.HasPrefix(address, "up:") {
			return nil, syscall.ECONNREFUSED
		}
		return new(net.Dialer).DialContext(ctx, network, s.address)
	}}
}

// scripted races addresses that are the time they take to answer, or else "refused" at once.
func scripted(addresses ...string) *pinned.Race[time.Time] {
	var network pinned.Network
	var trust pinned.Trust
	return pinned.NewRace(network, addresses, trust, func(ctx context.Context, c *pinned.Client) (time.Time, error) {
		began := time.Now()
		delay, err := time.ParseDuration(c.Address)
		if err != nil {
			return began, syscall.ECONNREFUSED
		}
		select {
		case <-time.After(delay):
			return began, nil
		case <-ctx.Done():
			return began, ctx.Err()
		}
	})
}

func TestRaceOrderAndStagger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			addresses []string
			winner    string
			began     time.Duration
		}{
			{[]string{"99ms", "0s"}, "99ms", 0},
			{[]string{"refused", "1ms"}, "1ms", 0},
			{[]string{"1h", "1h", "1ms"}, "1ms", 200 * time.Millisecond},
			{[]string{"150ms", "60ms"}, "150ms", 0},
		} {
			start, race := time.Now(), scripted(c.addresses...)
			if e, err := race.Next(t.Context()); err != nil || e.Address != c.winner || e.Reply.Sub(start) != c.began {
				t.Errorf("%v: %+v, %v", c.addresses, e, err)
			}
			race.Close()
		}
	})
}

func TestRaceYieldsEveryAddressThatAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		race := scripted("1s", "1h", "refused", "1ms")
		defer race.Close()
		var got []string
		e, err := race.Next(t.Context())
		for ; err == nil; e, err = race.Next(t.Context()) {
			got = append(got, e.Address)
		}
		if !slices.Equal(got, []string{"1ms", "1s"}) || race.Silent() != 2 || !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("got %v, with %d silent: %v", got, race.Silent(), err)
		}
	})
}

func TestRaceEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		race := scripted("2s")
		defer race.Close()
		if _, err := race.Next(ctx); !fault.Is(err, fault.Unreachable) {
			t.Error(err)
		}
	})
}

func TestVerdictIsFinalOnlyWhenEveryAddressIsAStranger(t *testing.T) {
	s := serve(t, quiet)
	for _, c := range []struct {
		addresses []string
		class     fault.Class
		temporary bool
	}{
		{[]string{"down:1", "down:2"}, fault.Unreachable, true},
		{[]string{"up:1", "down:1"}, fault.Unproven, true},
		{[]string{"up:1", "up:2"}, fault.Unproven, false},
	} {
		race := pinned.NewRace(s.network(), c.addresses, pinned.Trust{Verify: pinned.Leaf("another")}, post)
		if _, err := race.Next(t.Context()); !fault.Is(err, c.class) || fault.IsTemporary(err) != c.temporary {
			t.Errorf("%v: %v", c.addresses, err)
		}
		race.Close()
	}
}
