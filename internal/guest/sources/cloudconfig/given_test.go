package cloudconfig_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/sources/cloudconfig"
)

func TestGivenFileCanTurnOffThoseBeforeIt(t *testing.T) {
	for setting, want := range map[string][]string{"true": {"vendor", "user"}, "false": {"user"}} {
		dir := t.TempDir()
		vendor, user := filepath.Join(dir, "vendor"), filepath.Join(dir, "user")
		for path, text := range map[string]string{
			vendor: "tokenjoin: {joins: {vendor: {token: one}}}\n",
			user:   "tokenjoin: {joins: {user: {token: two}}}\nvendor_data: {enabled: " + setting + "}\n",
		} {
			if err := os.WriteFile(path, []byte("#cloud-config\n"+text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		found, err := cloudconfig.New(disk.New(disk.Linux{}), dir, nil, vendor, user).Search(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		var joins []string
		for _, offer := range found.Offers {
			joins = append(joins, offer.Join)
		}
		if !slices.Equal(joins, want) || len(found.Configs) != len(want) {
			t.Errorf("enabled: %s: got tokens for %q and %d configs, want %q", setting, joins, len(found.Configs), want)
		}
	}
}
