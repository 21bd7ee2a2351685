//go:build vm

package power_test

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
	"github.com/tokenjoin/tokenjoin/test/vm"
)

// Paths in the guest.
const (
	tokenFile   = "/etc/tokenjoin/token"
	journalFile = "/var/lib/tokenjoin/default.json"
	outDir      = "/srv/out"
	toolsDir    = "/opt/power/"
)

// machine is a guest that has the package, and can reach one server.
type machine struct {
	*vm.Guest

	join []string // the unit's command
}

func newMachine(t *testing.T, deb string, s server) *machine {
	t.Helper()
	// A smaller guest boots sooner.
	hardware := append(networkCard(t, s.address, s.listens), "-smp", "1", "-m", "384M")
	for range 3 {
		disk := filepath.Join(lab.Dir(t), "disk")
		// A lazy set-up would go on in the guest, and commit the file system's journal as it went.
		lab.Exec(t, exec.Command("mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0", disk,
			"64M")).Expect(t, 0)
		hardware = append(hardware, "-drive", "format=raw,if=virtio,cache=unsafe,file="+disk)
	}
	guest, err := vm.BootWithoutLXD(hardware...)
	lab.Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the guest's console:\n%s", guest.Console())
		}
		lab.Must(t, guest.Close())
	})

	self, err := os.Executable()
	lab.Must(t, err)
	for name, from := range map[string]string{
		"tokenjoin.deb": deb, cutterName: self, "install.sh": "power/install.sh", "hardware.sh": "power/hardware.sh",
	} {
		guest.Push(t, toolsDir+name, 0o755, []byte(lab.ReadFile(t, from)))
	}
	guest.Must(t, toolsDir+"install.sh")
	guest.Push(t, "/etc/tokenjoin/config.yaml", 0o644, []byte("joins: {default: {out: "+outDir+"}}\n"))
	return &machine{guest,
		strings.Fields(guest.Must(t, "sed", "-n", "s/^ExecStart=//p", "/lib/systemd/system/tokenjoin.service"))}
}

// joinUntil makes the machine a new one with a token, and stops its join dead at the cut.
// It runs the unit's command and not the unit, which forbids ptrace.
func (m *machine) joinUntil(t *testing.T, token string, at cut) (run lab.Traced) {
	t.Helper()
	const script = `rm -rf /var/lib/tokenjoin ` + outDir + `; cat >` + tokenFile + `; sync; exec "$0" "$@"`
	encoded, err := json.Marshal(at)
	lab.Must(t, err)
	command := append([]string{"sh", "-ec", script, toolsDir + cutterName, string(encoded)}, m.join...)
	lab.Must(t, json.Unmarshal([]byte(m.Feed(t, []byte(token), command...)), &run))
	return run
}

// A boot is what came of turning the power back on.
type boot struct {
	survived, final files  // before and after the unit ran
	unit            string // how its first try ended
}

// unitJoined is how a unit ends that succeeded at its first try.
const unitJoined = "ExecMainStatus=0 NRestarts=0 SubState=exited"

// boot turns the power on, and only watches: starting the unit is left to systemd.
func (m *machine) boot(t *testing.T) boot {
	t.Helper()
	lab.Must(t, m.PowerOn())
	unit := strings.Fields(m.Must(t, "sh", "-ec", `
		until [ -z "$(systemctl list-jobs --no-legend)" ]; do sleep 1; done
		systemctl show tokenjoin.service --property ExecMainStatus,NRestarts,SubState`))
	slices.Sort(unit)
	return boot{survived: m.unpack(t, "cat", "/run/survived.tar"), final: m.files(t), unit: strings.Join(unit, " ")}
}

func (m *machine) files(t *testing.T) files {
	t.Helper()
	return m.unpack(t, "tar", "--create", "--directory", "/", "etc/tokenjoin", "var/lib", "srv")
}

// unpack reads the tar file that a command prints.
func (m *machine) unpack(t *testing.T, command ...string) files {
	t.Helper()
	result := m.Run(t, command...)
	if result.Code != 0 {
		t.Fatalf("%q: %s", command, result.Stderr)
	}
	found, archive := files{}, tar.NewReader(strings.NewReader(result.Stdout))
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return found
		}
		lab.Must(t, err)
		if header.Typeflag == tar.TypeReg {
			content, err := io.ReadAll(archive)
			lab.Must(t, err)
			found["/"+header.Name] = string(content)
		}
	}
}
