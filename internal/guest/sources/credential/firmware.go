package credential

import (
	"encoding/base64"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
)

// The stores that a hypervisor fills.
const (
	smbios = "smbios"
	fwCfg  = "fw_cfg"

	smbiosDir = "/sys/firmware/dmi/entries"
	fwCfgDir  = "/sys/firmware/qemu_fw_cfg/by_name/opt/io.systemd.credentials"
)

// firmware lists the keys of the credentials that the hypervisor passes. Only root can read them.
func (s *Source) firmware() []string {
	var keys []string
	passed, _ := s.oemStrings()
	for _, c := range passed {
		if key := smbios + "/" + c.name; !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	names, _ := s.fs.List(fwCfgDir)
	for _, name := range names {
		key := fwCfg + "/" + name
		if _, err := s.read(key, 0); !errors.Is(err, fs.ErrPermission) {
			keys = append(keys, key)
		}
	}
	if len(keys) > 0 && machine.InContainer(s.fs) {
		return nil
	}
	return keys
}

// oemString is a credential in an SMBIOS structure of type 11.
type oemString struct {
	name, value string
	encoded     bool
}

func (s *Source) oemStrings() ([]oemString, error) {
	var passed []oemString
	for i := 0; ; i++ {
		raw, err := s.fs.ReadIfPresent(filepath.Join(smbiosDir, "11-"+strconv.Itoa(i), "raw"), 4<<20)
		if err != nil || len(raw) < 2 {
			return passed, err
		}
		// The second byte is the length of the header. Strings follow it, each ended by a zero.
		for text := range strings.SplitSeq(string(raw[min(int(raw[1]), len(raw)):]), "\x00") {
			form, assignment, _ := strings.Cut(text, ":")
			name, value, assigned := strings.Cut(assignment, "=")
			encoded := form == "io.systemd.credential.binary"
			if assigned && (encoded || form == "io.systemd.credential") && s.CheckKey(name) == nil {
				passed = append(passed, oemString{name, value, encoded})
			}
		}
	}
}

func (s *Source) readSMBIOS(name string) ([]byte, error) {
	passed, err := s.oemStrings()
	passed = slices.DeleteFunc(passed, func(c oemString) bool { return c.name != name })
	switch {
	case err != nil || len(passed) == 0:
		return nil, err
	case len(slices.Compact(passed)) > 1:
		return nil, fault.New(fault.Usage, "SMBIOS gives %s two different values", name).
			Next("pass it to the virtual machine once")
	case !passed[0].encoded:
		return []byte(passed[0].value), nil
	}
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.Join(strings.Fields(passed[0].value), ""),
		"="))
	if err != nil {
		return nil, fault.New(fault.Usage, "the value of %s in SMBIOS is not base64", name).
			Next("encode it, or pass it as io.systemd.credential: without .binary")
	}
	return data, nil
}
