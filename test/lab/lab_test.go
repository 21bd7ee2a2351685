//go:build lab

package lab_test

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func TestNothingLeadsOut(t *testing.T) {
	for _, family := range []string{"-4", "-6"} {
		routes := lab.Exec(t, exec.Command("ip", family, "route", "show", "default")).Expect(t, 0)
		if routes.Stdout != "" {
			t.Errorf("the lab has a default route: %s", routes.Stdout)
		}
	}
	if fd, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0); err == nil {
		unix.Close(fd)
		t.Error("a vsock socket can be made")
	}
	for _, path := range []string{"/dev/vsock", "/dev/lxd", "/etc/tokenjoin", "/var/lib/tokenjoin", "/var/lib/cloud",
		"/run/systemd"} {
		if _, err := os.Lstat(path); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("%s is visible", path)
		}
	}
}

func TestFirmwareIsHidden(t *testing.T) {
	for _, dir := range []string{"/sys/class/dmi", "/sys/devices/virtual/dmi", "/sys/firmware"} {
		if entries, _ := os.ReadDir(dir); len(entries) > 0 {
			t.Errorf("%s shows %v", dir, entries)
		}
	}
}

func TestBlackHoleNeitherAnswersNorRefuses(t *testing.T) {
	_, err := net.DialTimeout("tcp", lab.BlackHole(t), 200*time.Millisecond)
	if failure, ok := errors.AsType[net.Error](err); !ok || !failure.Timeout() {
		t.Fatalf("want a timeout, got %v", err)
	}
}

func TestTraceKillsAfterTheChosenStep(t *testing.T) {
	dir := lab.Dir(t)
	run := lab.Trace{KillAfter: 2}.Run(t, exec.Command("touch", dir+"/a", dir+"/b", dir+"/c"))
	made, err := filepath.Glob(dir + "/*")
	lab.Must(t, err)
	if !run.Killed || len(made) != 2 || run.Steps[1] != (lab.Step{Call: "create", Path: dir + "/b"}) {
		t.Fatalf("made %v in steps %v", made, run.Steps)
	}
}

func TestTraceSkewsTheClock(t *testing.T) {
	run := lab.Trace{Skew: 48 * time.Hour}.Run(t, exec.Command("date", "+%s")).Expect(t, 0)
	seconds, err := strconv.ParseInt(strings.TrimSpace(run.Stdout), 10, 64)
	lab.Must(t, err)
	if ahead := time.Until(time.Unix(seconds, 0)).Round(time.Hour); ahead != 48*time.Hour {
		t.Fatalf("the traced clock is %v ahead", ahead)
	}
}
