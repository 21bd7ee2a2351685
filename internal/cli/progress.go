package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/notify"
)

// progress is a [slog.Handler] that prints plain lines for people. Under systemd, each is also the unit's status.
type progress struct {
	out     io.Writer
	service *notify.Service
	// journal is set when out leads to the systemd journal, which is then sent an entry in place of the line.
	journal bool
	join    string
}

func (*progress) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (p *progress) Handle(_ context.Context, r slog.Record) error {
	message := clean(about(p.join, r.Message))
	p.service.Status(message)
	if p.journal && notify.Log(r.Level, message, map[string]string{"join": clean(p.join)}) == nil {
		return nil
	}
	if r.Level >= slog.LevelWarn {
		message = "warning: " + message
	}
	_, err := fmt.Fprintf(p.out, "tokenjoin: %s\n", message)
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
