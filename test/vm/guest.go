//go:build vm

// Package vm boots the Debian guest that setup.sh builds, and drives it and the
// LXD containers inside it. It runs the scripts beside it, so it must be used
// from this folder.
package vm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Guest is a virtual machine that runs LXD. Its disk is an overlay, so the
// cached image never changes.
type Guest struct {
	Shell

	image, dir string
	hardware   []string // QEMU's arguments on every boot
	ready      []string // the command that ends a boot
	qemu       *exec.Cmd
	qemuErrors bytes.Buffer
	agent      *rpc.Client
}

// Boot starts a guest on a fresh disk, and returns once LXD answers.
func Boot() (*Guest, error) { return boot([]string{"lxd", "waitready"}, nil) }

// BootWithoutLXD starts a guest on a fresh disk, with the same further arguments
// for QEMU on each of its boots. These end as soon as it runs commands.
func BootWithoutLXD(qemuArgs ...string) (*Guest, error) { return boot([]string{"true"}, qemuArgs) }

func boot(ready, hardware []string) (*Guest, error) {
	path, err := exec.Command("./setup.sh", "--path").Output()
	if err != nil {
		return nil, fmt.Errorf("locate the guest image: %w", err)
	}
	g := &Guest{image: strings.TrimSpace(string(path)), hardware: hardware, ready: ready}
	g.Shell = Shell{guest: g}

	base := filepath.Join(g.image, "disk.qcow2")
	if _, err := os.Stat(base); err != nil {
		return nil, fmt.Errorf("no guest image for the present recipes; run test/vm/setup.sh: %w", err)
	}
	if g.dir, err = os.MkdirTemp("", "tokenjoin-vm-"); err != nil {
		return nil, err
	}
	overlay := exec.Command("qemu-img", "create", "-f", "qcow2", "-F", "qcow2", "-b", base, g.disk())
	if out, err := overlay.CombinedOutput(); err != nil {
		return nil, errors.Join(fmt.Errorf("create the overlay: %w: %s", err, out), g.Close())
	}
	if err := g.PowerOn(); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

// PowerOn boots from the disk as it was left, and waits as the first boot did.
// Containers stay stopped until [Container.Boot].
func (g *Guest) PowerOn(qemuArgs ...string) error {
	if g.qemu != nil {
		return errors.New("the guest is already on")
	}
	qemu := exec.Command("./boot.sh",
		slices.Concat([]string{g.image, g.disk(), g.console(), "--"}, g.hardware, qemuArgs)...)
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	g.qemuErrors.Reset()
	qemu.Stderr = &g.qemuErrors
	in, err := qemu.StdinPipe()
	if err != nil {
		return err
	}
	out, err := qemu.StdoutPipe()
	if err != nil {
		return err
	}
	if err := qemu.Start(); err != nil {
		return err
	}
	g.qemu = qemu
	g.agent = rpc.NewClient(struct {
		io.Reader
		io.WriteCloser
	}{out, in})

	if _, err := g.Start(nil, g.ready...).output(); err != nil {
		g.PowerCut()
		return fmt.Errorf("boot the guest: %w\nQEMU: %s\nconsole: %s", err, &g.qemuErrors, g.Console())
	}
	return nil
}

// PowerCut stops the guest at once. What it had not yet written to its disk is
// lost, and running commands end with an error. The disk itself neither tears
// nor reorders writes.
func (g *Guest) PowerCut() {
	if g.qemu == nil {
		return
	}
	// Kill fails only if QEMU has ended already, and Wait reports the kill.
	_ = g.qemu.Process.Kill()
	_ = g.qemu.Wait()
	g.qemu = nil
}

// Close cuts the power and deletes the disk.
func (g *Guest) Close() error {
	g.PowerCut()
	return os.RemoveAll(g.dir)
}

// Console returns what the latest boot has printed on the serial console.
func (g *Guest) Console() string {
	text, err := os.ReadFile(g.console())
	if err != nil {
		return err.Error()
	}
	return string(text)
}

func (g *Guest) disk() string    { return filepath.Join(g.dir, "disk.qcow2") }
func (g *Guest) console() string { return filepath.Join(g.dir, "console.log") }
