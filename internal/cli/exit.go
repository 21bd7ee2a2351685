package cli

// The rules for messages stand here. Results go to stdout. Everything else goes to stderr, behind the
// program's name, in lower case, with the next step on a line of its own. All of it passes through clean.

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

func exitCode(class fault.Class) int {
	switch class {
	case fault.Usage:
		return 2
	case fault.NoToken:
		return 3
	case fault.Refused:
		return 4
	case fault.Unproven:
		return 5
	case fault.Pending:
		return 6
	case fault.Unreachable:
		return 75
	default:
		return 1
	}
}

// problem is an error as it is shown.
type problem struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
}

func describe(err error) *problem {
	if err == nil {
		return nil
	}
	cause := fault.Of(err)
	return &problem{exitCode(cause.Class), clean(err.Error()), clean(cause.Hint)}
}

// worse picks the problem that should decide the exit code. One that a rerun may cure comes first, so that a
// supervisor does rerun, and one of a machine that has joined comes last.
func worse(a, b *problem) *problem {
	rank := func(p *problem) int {
		switch {
		case p == nil:
			return 0
		case p.Code == exitCode(fault.Pending):
			return 1
		case p.Code == exitCode(fault.NoToken):
			return 2
		case p.Code == exitCode(fault.Unreachable):
			return 4
		}
		return 3
	}
	if rank(b) > rank(a) {
		return b
	}
	return a
}

// argumentSecrets hides the secrets that were typed on the command line. A UUID from anywhere else is an id
// that the user may need, such as a token's accessor.
var argumentSecrets = secret.InArguments(os.Args[1:])

// clean removes what looks like a token, and the control characters with which a server or a token could
// write to the terminal.
func clean(text string) string {
	text = argumentSecrets.Replace(text)
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, secret.Scrub(strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\t' }), " ")))
}

func (a *app) complain(p *problem) {
	fmt.Fprintf(a.stderr, "tokenjoin: %s\n", p.Message)
	if p.Hint != "" {
		fmt.Fprintf(a.stderr, "hint: %s\n", p.Hint)
	}
}

// shownError carries the exit code of a failure that has been printed already.
type shownError int

func (e shownError) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// exit prints a command's error and returns the exit code for it.
func (a *app) exit(err error) int {
	if code, ok := errors.AsType[shownError](err); ok || err == nil {
		return int(code)
	}
	p := describe(err)
	a.complain(p)
	if a.json {
		_ = a.printJSON(map[string]*problem{"error": p})
	}
	return p.Code
}

// hiding is a writer that leaves out the secrets which were typed on the command line.
type hiding struct{ io.Writer }

func (h hiding) Write(p []byte) (int, error) {
	_, err := io.WriteString(h.Writer, argumentSecrets.Replace(string(p)))
	return len(p), err
}
