package credential

import (
	"encoding/base64"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/test/scratch"
)

func FuzzFirmware(f *testing.F) {
	const canary = "c4nary!of-the-firmware"
	f.Add("\x0b\x05\x00\x00\x02vendor\x00io.systemd.credential:tokenjoin.a.token=@@\x00\x00", "token")
	f.Add("\x0b\x02io.systemd.credential.binary:tokenjoin.config=@@\x00io.systemd.credential:../x=y", "\x00\xff")
	f.Add("\x0b\xff", "")
	f.Fuzz(func(t *testing.T, table, value string) {
		fs := scratch.FS(t)
		for path, content := range map[string]string{
			smbiosDir +
				"/11-0/raw": "\x0b\x05\x00\x00\x01io.systemd.credential.binary:tokenjoin.known.token=" +
				base64.StdEncoding.EncodeToString([]byte(value)) + "\x00\x00",
			smbiosDir + "/11-1/raw":                 strings.ReplaceAll(table, "@@", canary),
			fwCfgDir + "/tokenjoin.known.token/raw": value,
		} {
			if _, err := fs.Write(disk.File{Path: path, Data: []byte(content), Mode: 0o600}); err != nil {
				t.Fatal(err)
			}
		}
		s := New(fs, "")
		for _, key := range []string{smbios + "/tokenjoin.known.token", fwCfg + "/tokenjoin.known.token"} {
			text, err := s.Read(t.Context(), key)
			if text.Reveal() != value && len(value) <= source.MaxToken &&
				!strings.Contains(table, "tokenjoin.known.token") {
				t.Fatalf("%s is read as %q (%v)", key, text.Reveal(), err)
			}
		}
		keys := s.firmware()
		if !slices.Contains(keys, smbios+"/tokenjoin.known.token") {
			t.Fatalf("one table has hidden another: %q", keys)
		}
		for _, key := range keys {
			// Erasing takes any other key for the path of a file.
			if store := filepath.Dir(key); store != smbios && store != fwCfg {
				t.Fatalf("the key %q leads out of its store", key)
			}
			_, err := s.Read(t.Context(), key)
			if err != nil &&
				(!fault.Is(err, fault.Usage) || strings.Count(err.Error(), canary) > strings.Count(key, canary)) {
				t.Fatalf("%s: %v", key, err)
			}
		}
	})
}
