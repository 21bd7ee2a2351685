package fault

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/setting"
)

// message is a formatted text that keeps its arguments, so that a [Wording] can format it again.
type message struct {
	error
	format string
	args   []any
}

func (m *message) Unwrap() error { return m.error }

func newMessage(format string, args ...any) *message {
	return &message{fmt.Errorf(format, args...), format, args}
}

// Warn logs a warning whose arguments may be settings or errors.
func Warn(log *slog.Logger, format string, args ...any) {
	m := newMessage(format, args...)
	log.Warn(m.Error(), slog.Any("warning", m))
}

// Wording gives the names by which a program other than the command line knows the settings. It changes only the
// arguments that are a [setting.Name], so a user's or a server's text stays as it is.
type Wording func(setting.Name) string

// Text is err.Error() in this wording.
func (w Wording) Text(err error) string {
	var causes []error
	switch e := err.(type) { //nolint:errorlint // Each level of the chain is worded by itself.
	case *message:
		args := slices.Clone(e.args)
		for i, arg := range args {
			switch arg := arg.(type) {
			case setting.Name:
				args[i] = w(arg)
			case error:
				args[i] = errors.New(w.Text(arg))
			}
		}
		return fmt.Errorf(e.format, args...).Error()
	case interface{ Unwrap() error }:
		causes = []error{e.Unwrap()}
	case interface{ Unwrap() []error }:
		causes = e.Unwrap()
	}
	text := err.Error()
	for _, cause := range causes {
		if cause != nil {
			text = strings.Replace(text, cause.Error(), w.Text(cause), 1)
		}
	}
	return text
}

// Hint is the next step for err in this wording.
func (w Wording) Hint(err error) string {
	e := Of(err)
	if e.hint == nil || e.hint.Error() != e.Hint {
		return e.Hint
	}
	return w.Text(e.hint)
}

// Record is a log record's message in this wording.
func (w Wording) Record(r slog.Record) string {
	for attr := range r.Attrs {
		if m, ok := attr.Value.Any().(*message); ok {
			return w.Text(m)
		}
	}
	return r.Message
}
