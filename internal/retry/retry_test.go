package retry_test

import (
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/retry"
)

func TestPausesDoubleUpToALimitAndSpreadOut(t *testing.T) {
	var b retry.Backoff
	seen := map[time.Duration]bool{}
	for i, ceiling := 0, 200*time.Millisecond; i < 100; i, ceiling = i+1, min(2*ceiling, 15*time.Second) {
		pause := b.Next(time.Hour) - time.Hour
		if seen[pause] = true; pause < ceiling/2 || pause > ceiling {
			t.Fatalf("pause %d is %v, under a ceiling of %v", i, pause, ceiling)
		}
	}
	if len(seen) < 50 {
		t.Errorf("only %d different pauses", len(seen))
	}
}
