package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Firmware is a /sys and a /run that one machine alone sees.
type Firmware struct{ dir string }

// NewFirmware returns firmware that says nothing.
func NewFirmware(t T) Firmware {
	t.Helper()
	f := Firmware{Dir(t)}
	Must(t, os.Mkdir(f.Path("/run"), 0o755))
	Must(t, os.MkdirAll(f.Path("/sys/class/dmi"), 0o755))
	Must(t, os.Symlink("../../devices/virtual/dmi/id", f.Path("/sys/class/dmi/id")))
	return f
}

// Path returns where the lab finds a path of the machine's /sys or /run.
func (f Firmware) Path(path string) string { return filepath.Join(f.dir, path) }

// SetDMI sets fields such as sys_vendor.
func (f Firmware) SetDMI(t T, fields map[string]string) {
	t.Helper()
	for field, value := range fields {
		WriteFile(t, f.Path("/sys/devices/virtual/dmi/id/"+field), value+"\n")
	}
}

// SetOEMStrings lays out a structure of type 11, such as the entry "11-0", as the SMBIOS specification has it.
func (f Firmware) SetOEMStrings(t T, entry string, texts ...string) {
	t.Helper()
	header := []byte{11, 5, 0x00, 0x0e, byte(len(texts))} // type, length, handle, count
	WriteFile(t, f.Path("/sys/firmware/dmi/entries/"+entry+"/raw"),
		string(header)+strings.Join(texts, "\x00")+"\x00\x00")
}

// SetFwCfg adds a file as the kernel's qemu_fw_cfg driver shows it: a link, by name, to a numbered folder.
func (f Firmware) SetFwCfg(t T, name, content string) {
	t.Helper()
	key := f.Path("/sys/firmware/qemu_fw_cfg/by_key/" + UniqueName(""))
	link := f.Path("/sys/firmware/qemu_fw_cfg/by_name/" + name)
	WriteFile(t, key+"/raw", content)
	Must(t, os.MkdirAll(filepath.Dir(link), 0o755))
	relative, err := filepath.Rel(filepath.Dir(link), key)
	Must(t, err)
	Must(t, os.Symlink(relative, link))
}

// Exec runs a command that sees this firmware.
func (f Firmware) Exec(t T, cmd *exec.Cmd) Result {
	t.Helper()
	return f.Start(t, cmd).Wait(t)
}

// Start starts a command that sees this firmware.
func (f Firmware) Start(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	const script = `mount -n --rbind "$0/sys" /sys && mount -n --rbind "$0/run" /run && exec "$@"`
	wrapped := exec.Command("unshare", append([]string{"--mount", "sh", "-c", script, f.dir}, cmd.Args...)...)
	wrapped.Dir, wrapped.Env = cmd.Dir, cmd.Env
	return Start(t, wrapped)
}
