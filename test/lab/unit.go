package lab

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// UnitSetting returns the value of the first line in a unit file that sets key.
func UnitSetting(t T, unit, key string) string {
	t.Helper()
	for line := range strings.Lines(ReadFile(t, unit)) {
		if value, ok := strings.CutPrefix(line, key+"="); ok {
			return strings.TrimSpace(value)
		}
	}
	t.Fatalf("%s does not set %s", unit, key)
	return ""
}

// UnitCommand returns what a unit file runs, with the program under test in place of the installed one.
func (m *Machine) UnitCommand(t T, unit string, args ...string) *exec.Cmd {
	t.Helper()
	return m.Command(append(strings.Fields(UnitSetting(t, unit, "ExecStart"))[1:], args...)...)
}

// Supervisor stands in for the socket on which systemd hears from a service.
type Supervisor struct {
	conn  net.PacketConn
	mu    sync.Mutex
	heard []string
	marks chan struct{}
}

// Supervise makes the machine's commands report to a new Supervisor.
func (m *Machine) Supervise(t T) *Supervisor {
	t.Helper()
	path := filepath.Join(Dir(t), "notify")
	conn, err := net.ListenPacket("unixgram", path)
	Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	m.Env = append(m.Env, "NOTIFY_SOCKET="+path)
	s := &Supervisor{conn: conn, marks: make(chan struct{})}
	go s.listen()
	return s
}

const supervisorMark = "MARK"

func (s *Supervisor) listen() {
	buffer := make([]byte, os.Getpagesize())
	for {
		n, _, err := s.conn.ReadFrom(buffer)
		switch message := string(buffer[:max(n, 0)]); {
		case errors.Is(err, net.ErrClosed):
			return
		case message == supervisorMark:
			s.marks <- struct{}{}
		default:
			s.mu.Lock()
			s.heard = append(s.heard, message)
			s.mu.Unlock()
		}
	}
}

// Heard returns every message that was sent before the call.
func (s *Supervisor) Heard(t T) []string {
	t.Helper()
	_, err := s.conn.WriteTo([]byte(supervisorMark), s.conn.LocalAddr())
	Must(t, err)
	<-s.marks
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]string(nil), s.heard...)
}
