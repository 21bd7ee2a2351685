package mint_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/instancekey"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/deliver"
	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
	"github.com/tokenjoin/tokenjoin/internal/operator/mint"
	"github.com/tokenjoin/tokenjoin/internal/operator/nomad"
	"github.com/tokenjoin/tokenjoin/internal/operator/vault"
)

func TestEachKindHasItsOwnKeyAndSaysWhatItGrants(t *testing.T) {
	w, ctx, to := newWorld(t), t.Context(), toInstance("web")
	l, errL := w.MintLXD(ctx, mint.LXDRequest{}, to)
	c, errC := w.MintConsul(ctx, forNode("web"), to)
	v, errV := w.MintVault(ctx, vault.MintRequest{KV: "secret/web"}, to)
	n, errN := w.MintNomad(ctx, nomad.MintRequest{Node: "worker"}, to)
	if err := errors.Join(errL, errC, errV, errN); err != nil {
		t.Fatal(err)
	}
	for join, r := range map[string]mint.Result{"default": l, "consul": c, "vault": v, "nomad": n} {
		key := "web " + instancekey.Key(join)
		if r.Join != join || r.Delivered != key || r.State != operator.Pending || w.keys[key] != r.Token.Reveal() {
			t.Errorf("%s: got %+v", join, r)
		}
	}
	if c.Rights.Node != "web" || v.Rights.Path != "secret/web" || n.Rights.Node != "worker" {
		t.Errorf("got %+v, %+v and %+v", c.Rights, v.Rights, n.Rights)
	}
}

func TestBadRequestsMintNothing(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	failure := func(_ mint.Result, err error) error { return err }
	deliverTo := func(to deliver.To) error { return failure(w.MintConsul(ctx, forNode("a"), mint.Delivery{To: to})) }
	script := filepath.Join(t.TempDir(), "setup.sh")
	if err := os.WriteFile(script, []byte("#!/bin/sh\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for i, c := range []struct{ got, want error }{
		{deliverTo(deliver.To{Instance: "a", File: "b"}), deliver.ErrTwoPlaces},
		{deliverTo(deliver.To{Instance: "a", CloudConfig: true}), deliver.ErrTwoPlaces},
		{deliverTo(deliver.To{Key: "user.a"}), deliver.ErrNoInstance},
		{deliverTo(deliver.To{Remote: "far"}), deliver.ErrNoInstance},
		{deliverTo(deliver.To{File: script}), deliver.ErrOccupied},
		{failure(w.MintConsul(ctx, forNode("a"), mint.Delivery{Timeout: -1})), mint.ErrNegative},
		{failure(w.MintLXD(ctx, mint.LXDRequest{}, mint.Delivery{})), mint.ErrNoClient},
		{failure(w.MintLXD(ctx, mint.LXDRequest{Projects: []string{}}, toInstance("a"))), mint.ErrNoProjects},
		{failure(w.MintNomad(ctx, nomad.MintRequest{Policies: []string{"a"}}, mint.Delivery{})), mint.ErrFixedTTL},
	} {
		if !errors.Is(c.got, c.want) || !fault.Is(c.got, fault.Usage) || fault.Of(c.got).Hint == "" {
			t.Errorf("%d: want %v, got %v", i, c.want, c.got)
		}
	}
	if len(w.states) != 0 {
		t.Errorf("%d tokens were minted", len(w.states))
	}
}

func TestAFailedStepLeavesNoLiveToken(t *testing.T) {
	for _, step := range []string{"lxd open", "consul open", "check", "mint", "put", "state"} {
		w, to := newWorld(t), toInstance("web")
		w.fail[step], to.Wait = errInjected, true
		_, err := w.MintConsul(t.Context(), forNode("web"), to)
		if !errors.Is(err, errInjected) || w.count(operator.Pending) != 0 || len(w.keys) != 0 {
			t.Errorf("%s: got %v, with %d live and %d keys", step, err, w.count(operator.Pending), len(w.keys))
		}
	}
}

func TestOutputThatFailsCancelsOnlyANewToken(t *testing.T) {
	for reused, want := range map[bool]operator.State{false: operator.Expired, true: operator.Pending} {
		w := newWorld(t)
		w.reused = reused
		var shown string
		d := mint.Delivery{Output: func(r mint.Result) error { shown = r.Token.Reveal(); return errInjected }}
		r, err := w.MintLXD(t.Context(), mint.LXDRequest{Name: "ci"}, d)
		if !errors.Is(err, errInjected) || !r.Token.Empty() || w.states[shown] != want {
			t.Errorf("reused %v: got %v, and the token is %q", reused, err, w.states[shown])
		}
	}
}

func TestAJoinedNameGetsNoToken(t *testing.T) {
	w, to := newWorld(t), toInstance("web")
	w.known.State, to.Wait = operator.Joined, true
	r, err := w.MintLXD(t.Context(), mint.LXDRequest{}, to)
	if err != nil || r.State != operator.Joined || !r.Token.Empty() || r.Delivered != "" || len(w.keys) != 0 {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestLXDInheritsOnlyWhatIsNotStated(t *testing.T) {
	for _, c := range []struct {
		req      mint.LXDRequest
		join     string
		projects []string
		wantJoin string
	}{
		{mint.LXDRequest{}, "", []string{"earlier"}, "earlier"},
		{mint.LXDRequest{Restricted: new(false)}, "default", nil, "default"},
		{mint.LXDRequest{Projects: []string{"mine"}}, "", []string{"mine"}, "earlier"},
	} {
		w, to := newWorld(t), toInstance("web")
		w.inherit = func(r *lxd.MintRequest, stated lxd.Stated) {
			if !stated.Rights {
				r.Projects = []string{"earlier"}
			}
			if !stated.Key {
				r.Join, r.Place.Key = "earlier", instancekey.Key("earlier")
			}
		}
		to.Join = c.join
		r, err := w.MintLXD(t.Context(), c.req, to)
		if err != nil || !slices.Equal(w.asked.Projects, c.projects) || r.Join != c.wantJoin ||
			w.keys["web "+instancekey.Key(c.wantJoin)] != r.Token.Reveal() {
			t.Errorf("%+v: asked for %+v, and got %+v, %v", c, w.asked, r, err)
		}
	}
}

func TestWait(t *testing.T) {
	const ttl, whole = mint.DefaultTTL, mint.DefaultTTL + mint.DefaultTimeout
	for name, c := range map[string]struct {
		// The token gets the state machine after a minute.
		machine, onCancel operator.State
		fail              string
		want              error
		class             fault.Class
		took              time.Duration
		joined, keyStays  bool
	}{
		"joins":            {machine: operator.Joined, took: time.Minute, joined: true},
		"beats the cancel": {onCancel: operator.Joined, took: whole, joined: true},
		"key stays": {
			machine: operator.Joined, fail: "take", want: errInjected, class: fault.Pending,
			took: time.Minute, joined: true, keyStays: true,
		},
		"token ends":  {machine: operator.Expired, want: mint.ErrEnded, class: fault.Refused, took: time.Minute},
		"never joins": {onCancel: operator.Expired, want: mint.ErrNotJoined, class: fault.Unreachable, took: whole},
		"only claims": {
			machine: operator.Claimed, want: mint.ErrClaimed, class: fault.Unreachable, took: whole, keyStays: true,
		},
		"cannot be cancelled": {
			onCancel: operator.Pending, want: mint.ErrStillLive, class: fault.Unreachable, took: whole,
		},
		"cancel fails": {fail: "cancel", want: errInjected, took: whole, keyStays: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			w, to, start := newWorld(t), toInstance("web"), time.Now()
			w.onCancel, to.Wait = c.onCancel, true
			if c.fail != "" {
				w.fail[c.fail] = errInjected
			}
			if c.machine != "" {
				time.AfterFunc(time.Minute, func() { w.all(c.machine) })
			}
			r, err := w.MintConsul(t.Context(), forNode("web"), to)
			if !errors.Is(err, c.want) || err != nil && !fault.Is(err, c.class) {
				t.Errorf("%s: got %v", name, err)
			}
			if (r.State == operator.Joined) != c.joined || (len(w.keys) == 1) != c.keyStays ||
				!r.Expires.Equal(start.Add(ttl)) || (time.Since(start)-c.took).Abs() > 2*time.Second {
				t.Errorf("%s: got %+v and %d keys after %v", name, r, len(w.keys), time.Since(start))
			}
		})
	}
}

func TestAWaitThatIsStoppedStillCancels(t *testing.T) {
	for _, interrupt := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			w, to, start := newWorld(t), toInstance("web"), time.Now()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if to.Wait = true; interrupt {
				time.AfterFunc(5*time.Second, cancel)
			} else {
				to.Timeout = 5 * time.Second
			}
			_, err := w.MintLXD(ctx, mint.LXDRequest{TTL: time.Hour}, to)
			if !errors.Is(err, mint.ErrNotJoined) || w.count(operator.Expired) != 1 || len(w.keys) != 0 ||
				time.Since(start) != 5*time.Second {
				t.Errorf("interrupt %v: got %v after %v", interrupt, err, time.Since(start))
			}
		})
	}
}

func TestOneServiceTakesManyMintsAtOnce(t *testing.T) {
	const each = 16
	w, path := newWorld(t), filepath.Join(t.TempDir(), "user-data")
	var inKeys, inFile [each]mint.Result
	var failures [2 * each]error
	var all sync.WaitGroup
	for i := range each {
		name := fmt.Sprint("web-", i)
		all.Go(func() { inKeys[i], failures[i] = w.MintLXD(t.Context(), mint.LXDRequest{}, toInstance(name)) })
		all.Go(func() {
			d := mint.Delivery{To: deliver.To{File: path, CloudConfig: true, Join: name}}
			inFile[i], failures[each+i] = w.MintConsul(t.Context(), forNode(name), d)
		})
	}
	all.Wait()
	data, err := os.ReadFile(path)
	if err := errors.Join(append(failures[:], err)...); err != nil {
		t.Fatal(err)
	}
	for i := range each {
		name := fmt.Sprint("web-", i)
		if w.keys[name+" "+instancekey.Key("default")] != inKeys[i].Token.Reveal() || inFile[i].Rights.Node != name ||
			strings.Count(string(data), inFile[i].Token.Reveal()) != 1 {
			t.Errorf("%s got %+v and %+v", name, inKeys[i], inFile[i])
		}
	}
}
