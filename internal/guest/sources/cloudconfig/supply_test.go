package cloudconfig_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/guest/sources/cloudconfig"
	"github.com/tokenjoin/tokenjoin/internal/userdata"
)

const (
	raw          = "var/lib/cloud/instance/user-data.txt"
	rendered     = "var/lib/cloud/instance/cloud-config.txt"
	instanceData = "run/cloud-init/instance-data.json"
	jinja        = "## template: jinja\n#cloud-config\n"
	dumped       = "#cloud-config\n\n# from 1 files\n# part-001\n\n---\n"
)

type files = map[string]string

func search(t *testing.T, machine files) (source.Findings, error) {
	t.Helper()
	root := t.TempDir()
	for name, text := range machine {
		path := filepath.Join(root, name)
		err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600))
		if err != nil {
			t.Fatal(err)
		}
	}
	return cloudconfig.New(disk.New(disk.Linux{}), root, nil).Search(t.Context())
}

// offered lists the tokens, with "held" for one whose launch index is in doubt.
func offered(found source.Findings) string {
	texts := map[string]bool{}
	for _, o := range found.Offers {
		if errors.Is(o.Err, userdata.ErrLaunchIndex) {
			texts["held"] = true
		} else {
			texts[o.Text.Reveal()] = true
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(texts)), " ")
}

func TestLaunchIndexComesFromCloudInitsMetadata(t *testing.T) {
	const archive = "#cloud-config-archive\n- {launch-index: 0, content: 'tokenjoin: {token: zero}'}\n" +
		"- {launch-index: 5, content: 'tokenjoin: {token: five}'}\n"
	for metadata, want := range map[string]string{
		`{"ds": {"meta-data": {"ami-launch-index": "5"}}}`:           "five",
		`{"ds": {"meta_data": {"ami_launch_index": "0"}}}`:           "zero",
		`{"ds": {"meta_data": {"launch_index": 0}}}`:                 "zero",
		`{"ds": {"meta_data": {"launch-index": 2}}}`:                 "",
		`{"ds": {"meta-data": "instance-id: a\nlaunch-index: 5\n"}}`: "five",
		`{"ds": {"meta_data": {}}}`:                                  "held",
	} {
		found, err := search(t, files{raw: archive, instanceData: metadata})
		if got := offered(found); err != nil || got != want || want == "" && len(found.Ignored) != 2 {
			t.Errorf("%s: got %q, %q, %v; want %q", metadata, got, found.Ignored, err, want)
		}
	}
	const seed = "var/lib/cloud/seed/nocloud/"
	found, err := search(t, files{seed + "user-data": archive, seed + "meta-data": "launch-index: 5"})
	if err != nil || offered(found) != "five" {
		t.Errorf("a seed: got %q, %v", offered(found), err)
	}
}

func TestRenderedCopyBringsNoOtherMachinesToken(t *testing.T) {
	part := func(index int) string {
		return fmt.Sprintf("- {launch-index: %d, content: %q}\n", index, jinja+"tokenjoin: {token: '{{ t }}'}")
	}
	for metadata, want := range map[string]string{`"ami-launch-index": "0"`: "last", `"launch_index": 0`: "", "": ""} {
		found, err := search(t, files{
			raw:          "#cloud-config-archive\n" + part(0) + part(5),
			rendered:     dumped + "launch-index: 9\ntokenjoin:\n    token: last\n",
			instanceData: `{"ds": {"meta_data": {` + metadata + `}}}`,
		})
		if got := offered(found); err != nil || got != want || (want == "") != (len(found.Ignored) > 0) {
			t.Errorf("%s: got %q, %q, %v", metadata, got, found.Ignored, err)
		}
	}
}

// Each pair is a value and what PyYAML 6 makes of it in loading and dumping.
func TestRenderedValuesReadAsTyped(t *testing.T) {
	for typed, dump := range map[string]string{
		"0640": "416", "640": "640", "1000:50": "60050", "yes": "true", "Off": "false", "1.20": "1.2", "0x1F": "31",
		"1_000": "1000", "+5": "5", "-010": "-8", "12:30:45.5": "45045.5", "1.0e+3": "1000.0", "0b11": "3",
		"089":                  "089",
		"2030-01-02T03:04:05Z": "2030-01-02 03:04:05+00:00", "2030-01-02": "2030-01-02",
	} {
		found, err := search(t, files{
			raw: jinja + "tokenjoin:\n  token: {{ t }}\n{% if x %}\n  joins:\n    007:\n      run: [[echo, " + typed +
				"]] # 416\n{% endif %}\n",
			rendered: dumped + "tokenjoin:\n    joins:\n        7:\n            run:\n            -   - echo\n" +
				"                - " + dump + "\n",
		})
		joins, loadErr := config.Load(config.Schema{}, found.Configs...)
		if err != nil || loadErr != nil || len(joins) != 1 || joins[0].Name != "007" || joins[0].Run[0][1] != typed {
			t.Errorf("%s: got %+v, %v, %v", typed, joins, err, loadErr)
		}
	}
}

func TestRenderedMode(t *testing.T) {
	const refused = 0
	for _, c := range []struct {
		typed, dump string
		want        uint32
	}{
		{"0640", "416", 0o640}, {"640", "640", 0o640}, {"0764", "500", 0o764}, {"500", "500", 0o500},
		{`"0640"`, "'0640'", 0o640}, {"0o640", "0o640", 0o640}, {"0620, name: 400", "400", refused},
		{"{{ m }}", "420", 0o644}, {"{{ m }}", "384", 0o600}, {"{{ m }}", "256", 0o400}, {"{{ m }}", "288", 0o440},
		{"{{ m }}", "320", 0o500}, {"{{ m }}", "400", 0o400}, {"{{ m }}", "440", 0o440}, {"{{ m }}", "600", 0o600},
		{"{{ m }}", "500", refused}, {"{{ m }}", "CI_MISSING_JINJA_VAR/m", refused},
	} {
		block := "tokenjoin:\n  joins: {a: {files: [{path: /f, template: x, mode: %s}]}}\n"
		found, err := search(t, files{
			raw:      jinja + fmt.Sprintf(block, c.typed) + "  token: {{ t }}\n",
			rendered: dumped + fmt.Sprintf(block, c.dump),
		})
		joins, _ := config.Load(config.Schema{}, found.Configs...)
		if c.want == refused && errors.Is(err, config.ErrRewritten) {
			continue
		}
		if err != nil || len(joins) != 1 || joins[0].Files[0].Permissions() != c.want {
			t.Errorf("%+v: got %+v, %v", c, joins, err)
		}
	}
}

func TestWhatCloudInitHasNotDeliveredIsReported(t *testing.T) {
	const template, include = jinja + "tokenjoin:\n  token: {{ t }}\n", "#include https://example.com/hush\n"
	const block, system = "tokenjoin: {token: hush}\n", "etc/cloud/cloud.cfg.d/90.cfg"
	for name, c := range map[string]struct {
		machine files
		notes   int
	}{
		"not rendered":       {files{raw: template}, 1},
		"failed to render":   {files{raw: template, rendered: ""}, 1},
		"rendered":           {files{raw: template, rendered: dumped + block}, 0},
		"another's template": {files{raw: jinja + "hostname: {{ h }}\nruncmd: [tokenjoin]\n"}, 0},
		"not fetched":        {files{raw: include}, 1},
		"fetched":            {files{raw: include, raw + ".i": "MIME-Version: 1.0\n\n#!/bin/sh\n"}, 0},
		"system config":      {files{raw: "", system: block}, 1},
		"empty system block": {files{raw: "", system: "tokenjoin: {}\n"}, 0},
	} {
		found, err := search(t, c.machine)
		if err != nil || len(found.Ignored) != c.notes || strings.Contains(fmt.Sprint(found.Ignored), "hush") {
			t.Errorf("%s: got %q, %v", name, found.Ignored, err)
		}
	}
}
