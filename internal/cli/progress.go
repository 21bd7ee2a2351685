package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/tokenjoin/tokenjoin/internal/config"
)

// progress is a [slog.Handler] that prints plain lines for people.
type progress struct {
	out  io.Writer
	join string
}

func (*progress) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (p *progress) Handle(_ context.Context, r slog.Record) error {
	message := about(p.join, r.Message)
	if r.Level >= slog.LevelWarn {
		message = "warning: " + message
	}
	_, err := fmt.Fprintf(p.out, "tokenjoin: %s\n", clean(message))
	return err
}

func (p *progress) WithAttrs(attrs []slog.Attr) slog.Handler {
	with := *p
	for _, attr := range attrs {
		if attr.Key == "join" {
			with.join = attr.Value.String()
		}
	}
	return &with
}

func (p *progress) WithGroup(string) slog.Handler { return p }

// about names the join that a message concerns, unless nobody named it.
func about(name, message string) string {
	if name == "" || name == config.DefaultJoin {
		return message
	}
	return name + ": " + message
}
