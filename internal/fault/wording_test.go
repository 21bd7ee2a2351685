package fault_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

func bracketed(name setting.Name) string { return "<" + strings.TrimPrefix(string(name), "--") + ">" }

func TestWordingChangesOnlySettings(t *testing.T) {
	inner := fault.New(fault.Usage, "%s is %q: %w", setting.JoinName, "--join", io.EOF).Next("set %s", setting.TTL)
	const asFlag, worded = `--join-name is "--join": EOF`, `<join-name> is "--join": EOF`
	for frame, err := range map[string]error{
		"%s":      inner,
		"a: %s":   fmt.Errorf("a: %w", inner),
		"EOF\n%s": errors.Join(io.EOF, inner),
		"b: a: %s (100%%)": fault.New(fault.Local, "b: %v (100%%)", fmt.Errorf("a: %w", inner)).
			Next("set %s", setting.TTL),
	} {
		if got := err.Error(); got != fmt.Sprintf(frame, asFlag) || fault.Of(err).Hint != "set --ttl" {
			t.Errorf("as flags: %q, %q", got, fault.Of(err).Hint)
		}
		w := fault.Wording(bracketed)
		if got := w.Text(err); got != fmt.Sprintf(frame, worded) || w.Hint(err) != "set <ttl>" {
			t.Errorf("worded: %q, %q", got, w.Hint(err))
		}
	}
	inner.Hint = "another"
	if got := fault.Wording(bracketed).Hint(inner); got != "another" {
		t.Errorf("a hint that was assigned came out as %q", got)
	}
}

type lastRecord struct {
	slog.Handler
	record slog.Record
}

func (h *lastRecord) Handle(_ context.Context, r slog.Record) error {
	h.record = r
	return nil
}

func TestWordingOfAWarning(t *testing.T) {
	h := &lastRecord{Handler: slog.NewTextHandler(io.Discard, nil)}
	fault.Warn(slog.New(h), "pass %s: %v", setting.Address, fault.New(fault.Usage, "no %s", setting.Node))
	got := fault.Wording(bracketed).Record(h.record)
	if h.record.Message != "pass --address: no --node" || got != "pass <address>: no <node>" {
		t.Errorf("got %q and %q", h.record.Message, got)
	}
}
