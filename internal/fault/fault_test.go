package fault_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

func TestTheOutermostClassDecides(t *testing.T) {
	down := fault.New(fault.Unreachable, "down: %w", io.EOF)
	for _, c := range []struct {
		err       error
		class     fault.Class
		temporary bool
	}{
		{io.EOF, fault.Local, false},
		{fmt.Errorf("somewhere: %w", down), fault.Unreachable, true},
		{fault.New(fault.Refused, "%w", down), fault.Refused, false},
		{fault.New(fault.Unproven, "%w", down).Retry(), fault.Unproven, true},
	} {
		if !fault.Is(c.err, c.class) || fault.IsTemporary(c.err) != c.temporary || !errors.Is(c.err, io.EOF) {
			t.Errorf("%v: got %+v", c.err, *fault.Of(c.err))
		}
	}
	if fault.Is(nil, fault.Local) || fault.IsTemporary(nil) {
		t.Error("nil counts as a failure")
	}
}
