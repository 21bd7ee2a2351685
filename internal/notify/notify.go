// Package notify tells systemd how a run is going, and writes entries with fields to its journal.
// Without systemd it does nothing.
package notify

import (
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/coreos/go-systemd/v22/journal"
)

// Service is this process as systemd sees it. A nil one is a process that systemd did not start.
type Service struct{ ready sync.Once }

// Supervised returns nil unless systemd is listening to this very process. A command in cloud-init's runcmd
// may inherit cloud-init's socket, and must not speak for it.
func Supervised() *Service {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return nil
	}
	if pid := os.Getenv("SYSTEMD_EXEC_PID"); pid != "" && pid != strconv.Itoa(os.Getpid()) {
		return nil
	}
	return new(Service)
}

// Status sets the line that `systemctl status` shows.
func (s *Service) Status(text string) {
	if s != nil {
		// A line break would begin another assignment. A join is not failed for want of a listener.
		_, _ = daemon.SdNotify(false, "STATUS="+strings.ReplaceAll(text, "\n", " "))
	}
}

// Ready lets the units that are ordered after this one start.
func (s *Service) Ready() {
	if s != nil {
		s.ready.Do(func() { _, _ = daemon.SdNotify(false, daemon.SdNotifyReady) })
	}
}

// StderrIsJournal reports whether a line on stderr ends up in the journal, where [Log] can take its place.
func StderrIsJournal() bool {
	is, _ := journal.StderrIsJournalStream()
	return is
}

// StdoutIsJournal is [StderrIsJournal] for stdout.
func StdoutIsJournal() bool {
	is, _ := journal.StdoutIsJournalStream()
	return is
}

// Log writes one entry. A field `name` becomes TOKENJOIN_NAME, and an empty one is left out.
func Log(level slog.Level, message string, fields map[string]string) error {
	vars := map[string]string{"SYSLOG_IDENTIFIER": "tokenjoin"}
	for name, value := range fields {
		if value != "" {
			vars["TOKENJOIN_"+strings.Map(fieldLetter, strings.ToUpper(name))] = value
		}
	}
	priority := journal.PriInfo
	if level >= slog.LevelError {
		priority = journal.PriErr
	} else if level >= slog.LevelWarn {
		priority = journal.PriWarning
	}
	return journal.Send(message, priority, vars)
}

func fieldLetter(r rune) rune {
	if r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
		return r
	}
	return '_'
}
