package lxd

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
)

// Three callers come while a request is under way, whose result may be older than what they know.
func TestSharedReadGivesOnlyResultsThatAreNewerThanTheCall(t *testing.T) {
	for _, c := range []struct {
		name    string
		failing int
		want    []int
	}{
		{"one request serves them all", 0, []int{1, 2, 2, 2}},
		{"a failure is not shared", 2, []int{0, 1, 3, 3}},
	} {
		synctest.Test(t, func(t *testing.T) {
			var shared sharedRead[int]
			var callers sync.WaitGroup
			requests, answer, got := 0, make(chan struct{}), make([]int, 4)
			for i := range got {
				callers.Go(func() {
					got[i], _ = shared.get(t.Context(), func() (int, error) {
						<-answer
						if requests++; requests == c.failing {
							return 0, errors.ErrUnsupported
						}
						return requests, nil
					})
				})
				synctest.Wait()
			}
			stopped, stop := context.WithCancel(t.Context())
			stop()
			if _, err := shared.get(stopped, nil); err == nil {
				t.Error("a caller that has stopped got a result")
			}
			close(answer)
			callers.Wait()
			if slices.Sort(got); !slices.Equal(got, c.want) {
				t.Errorf("%s: the callers got the results %v, want %v", c.name, got, c.want)
			}
		})
	}
}
