package lxd

import (
	"errors"
	"net/http"
	"path"
	"strings"

	"github.com/canonical/lxd/shared/api"
)

// What a server's error can mean. See [Cause].
var (
	ErrBusy   = errors.New("the server cannot do that just now")
	ErrExists = errors.New("it exists already")
	ErrGone   = errors.New("it does not exist")
)

// errorTexts lists the errors that their status alone does not explain. A server joins the phrases of an error with
// ": ". One of them must match the whole pattern, in which * is any name.
var errorTexts = []struct {
	cause   error
	status  int
	pattern string
}{
	{ErrExists, 500, "UNIQUE constraint failed"},             // seen on Incus 6.0.4
	{ErrGone, 500, "Image not found"},                        // seen on LXD 5.0.2 and Incus 6.0.4
	{ErrGone, 500, "Project not found"},                      // seen on LXD 5.0.2
	{ErrGone, 500, "FOREIGN KEY constraint failed"},          // SQLite's, which both pass on
	{ErrGone, 500, "NOT NULL constraint failed"},             // SQLite's
	{ErrBusy, 500, "database is locked"},                     // SQLite's
	{ErrBusy, 500, "Instance is busy running a * operation"}, // in the binaries of LXD 5.0.2 and Incus 6.0.4
	{ErrBusy, 500, "LXD is shutting down"},                   // in the binary of LXD 5.0.2
	{ErrBusy, 500, "Incus is shutting down"},                 // in the binary of Incus 6.0.4
}

// Cause returns [ErrBusy], [ErrExists] or [ErrGone] if err is a server's way of saying so, and otherwise nil.
func Cause(err error) error {
	answer, _ := errors.AsType[api.StatusError](err)
	switch answer.Status() {
	case 0:
		return nil
	case http.StatusConflict:
		return ErrExists
	case http.StatusNotFound:
		return ErrGone
	}
	for _, known := range errorTexts {
		for phrase := range strings.SplitSeq(answer.Error(), ": ") {
			if matched, _ := path.Match(known.pattern, phrase); matched && answer.Status() == known.status {
				return known.cause
			}
		}
	}
	return nil
}
