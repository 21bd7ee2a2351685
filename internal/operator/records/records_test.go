package records_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/records"
)

// server lists records, and notes the steps that are taken on them.
type server struct {
	listed []records.Listed
	done   []string
}

// add lists a record whose read and steps first call fail, which may be nil.
func (s *server) add(name string, state operator.State, failing string, fail func(context.Context) error) {
	step := func(what string) records.Step {
		return records.Step{What: what, Do: func(ctx context.Context) error {
			if what == failing {
				return fail(ctx)
			} else if what != "read" {
				s.done = append(s.done, what+" "+name)
			}
			return ctx.Err()
		}}
	}
	s.listed = append(s.listed, records.Listed{Name: name, Read: func(ctx context.Context) (records.Record, error) {
		return records.Record{Name: name, State: state, End: step("end"), Revoke: step("revoke")}, step("read").Do(ctx)
	}})
}

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestSweepGoesOnPastARecordThatFails(t *testing.T) {
	denied := func(context.Context) error { return fault.New(fault.Refused, "denied") }
	for name, fail := range map[string]func(context.Context) error{"refused": denied, "hung": hang} {
		for failing, state := range map[string]operator.State{"read": records.Unknown, "end": operator.Expired} {
			synctest.Test(t, func(t *testing.T) {
				var s server
				s.add("bad", operator.Expired, failing, fail)
				s.add("good", operator.Expired, "", nil)
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
				defer cancel()
				rows, err := records.Sweep(ctx, "k", s.listed, false)
				if err == nil || fault.Is(err, fault.Refused) != (name == "refused") || len(rows) != 2 ||
					rows[0].State != state || !strings.HasPrefix(rows[0].Action, "FAILED") ||
					!slices.Equal(s.done, []string{"end good"}) {
					t.Errorf("%s at %s: got %+v and %v, after %v", name, failing, rows, err, s.done)
				}
			})
		}
	}
}

func TestSweepRevokesOnlyForALaterJoinThatItHasRead(t *testing.T) {
	var s server
	s.add("again", operator.Joined, "", nil)
	s.add("unread", operator.Joined, "", nil)
	s.add("unspent", operator.Pending, "", nil)
	s.add("unread", operator.Joined, "read", func(context.Context) error { return hashi.ErrDenied })
	s.add("again", operator.Joined, "", nil)
	s.add("unspent", operator.Joined, "", nil)
	s.add("gone", "", "", nil)
	if _, err := records.Sweep(t.Context(), "k", s.listed, true); err == nil || len(s.done) > 0 {
		t.Fatalf("a dry run gave %v, after %v", err, s.done)
	}
	rows, _ := records.Sweep(t.Context(), "k", s.listed, false)
	want := []string{"revoke again", "end unread", "end unspent", "end again", "end unspent"}
	if !slices.Equal(s.done, want) || len(rows) != 6 || rows[0].State != operator.Orphaned {
		t.Errorf("got %+v, after %v", rows, s.done)
	}
}

func TestSweepTakesAConflictForNoFailure(t *testing.T) {
	var s server
	s.add("raced", operator.Expired, "end", func(context.Context) error { return hashi.ErrConflict })
	if rows, err := records.Sweep(t.Context(), "k", s.listed, false); err != nil || rows[0].Action == "end" {
		t.Errorf("got %+v and %v", rows, err)
	}
}

func TestCancel(t *testing.T) {
	for name, c := range map[string]struct {
		reads []operator.State
		end   error
		want  operator.State
	}{
		"in time":            {[]operator.State{operator.Pending}, nil, operator.Expired},
		"too late":           {[]operator.State{operator.Claimed}, hashi.ErrDenied, operator.Claimed},
		"beaten by the join": {[]operator.State{operator.Pending, operator.Joined}, hashi.ErrConflict, operator.Joined},
		"refused":            {[]operator.State{operator.Pending}, hashi.ErrDenied, ""},
	} {
		got, err := records.Track(func(context.Context) (r records.Record, _ error) {
			r.State, c.reads = c.reads[0], c.reads[1:]
			r.End.Do = func(context.Context) error { return c.end }
			return r, nil
		}).Cancel(t.Context())
		if got != c.want || errors.Is(err, hashi.ErrDenied) != (c.want == "") {
			t.Errorf("%s: got %q and %v", name, got, err)
		}
	}
}
