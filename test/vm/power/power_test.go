//go:build vm

package power_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestPowerCuts(t *testing.T) {
	debs, _ := filepath.Glob(filepath.Join(*dist, "tokenjoin_*_amd64.deb"))
	t.Chdir("..")
	t.Setenv("XDG_CACHE_HOME", filepath.Join(lab.Unpacked(t, "vm"), "../.."))
	t0 := time.Now()
	var m *machine
	s := startLXD(t)
	if *soak { s = startConsul(t) }
	m = newMachine(t, debs[0], s)
	t.Log(time.Since(t0))
	k := s.mint()
	run := m.joinUntil(t, k.text, 0)
	for i, s := range run.Steps { t.Log(i+1, s) }
	t.Log(time.Since(t0), run.Result, k.joined(m.files(t)))
	k = s.mint()
	run = m.joinUntil(t, k.text, 25)
	m.PowerCut()
	t.Log(time.Since(t0))
	b := m.boot(t)
	t.Log(time.Since(t0), b.unit, k.joined(b.final), len(b.survived))
	t.Log(m.Must(t, "journalctl", "-b", "-o", "short-monotonic", "-t", "systemd", "-t", "tokenjoin"))
	t.Log(m.joinUntil(t, s.mint().text, 0, withoutSync...).Result)
}
