// Package fault gives an error a class, which decides the exit code and whether it is retried, and a next step.
package fault

import (
	"errors"
	"time"
)

// Class says what went wrong, and so what has become of the token.
type Class int

// The classes. An error that has none counts as Local.
const (
	Local       Class = iota // this machine failed: the token is unspent, or the journal resumes
	Usage                    // bad flags, config or token text: the token is untouched
	NoToken                  // there is nothing to spend
	Refused                  // the server will not take this token, now or later
	Unproven                 // the server is not the one that the token names, and was not sent it
	Pending                  // joined, with cleaning up or activation left to do
	Unreachable              // the server gave no usable answer
)

// Error is a failure that a person can act on. Its text never holds a secret.
type Error struct {
	Class Class
	// Hint is the next step.
	Hint string
	// Temporary marks a failure that waiting may cure. Unreachable always is.
	Temporary bool
	// RetryAfter is how long the server asked to be left alone.
	RetryAfter time.Duration

	err  error
	hint *message
}

// New formats an error as fmt.Errorf does. A flag or a variable is best given as a setting.Name: see [Wording].
func New(class Class, format string, args ...any) *Error {
	return &Error{Class: class, Temporary: class == Unreachable, err: newMessage(format, args...)}
}

// Next sets the hint.
func (e *Error) Next(format string, args ...any) *Error {
	e.hint = newMessage(format, args...)
	e.Hint = e.hint.Error()
	return e
}

// Retry marks the error as temporary whatever its class.
func (e *Error) Retry() *Error {
	e.Temporary = true
	return e
}

func (e *Error) Error() string { return e.err.Error() }

func (e *Error) Unwrap() error { return e.err }

// Of returns the outermost classified error in err, or else err as a local failure.
func Of(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{Class: Local, err: err}
}

// Is reports whether err is a failure of the given class.
func Is(err error, class Class) bool { return err != nil && Of(err).Class == class }

// IsTemporary reports whether waiting may cure err.
func IsTemporary(err error) bool { return err != nil && Of(err).Temporary }
