package credfolder

import (
	"testing"
)

func TestParseFindsTheTopLevelSettings(t *testing.T) {
	for name, text := range map[string]string{
		"plain":         `data_dir = "/srv/a"`,
		"CRLF":          "# note\r\ndata_dir = \"/srv/a\"\r\nserver = false\r\n",
		"quoted key":    `"data_dir" = "/srv/a"`,
		"escape":        `data_dir = "/srv/\x61"`,
		"comments":      "data_dir /* here */ = \"/srv/a\"\n// data_dir = \"/b\"\n/*\ndata_dir = \"/c\" */",
		"blocks":        "data_dir = \"/srv/a\"\nplugin \"x\" { config { data_dir = \"/b\" } }\nplugin \"y\" {}",
		"heredoc":       "note = <<EOT\n{ data_dir = \"/b\" {\nEOT\ndata_dir = \"/srv/a\"\n",
		"template":      "bind_addr = \"{{ GetInterfaceIP \\\"eth0\\\" }}\"\ndata_dir = \"/srv/a\"",
		"list of maps":  "services = [{ data_dir = \"/b\" }, { port = 1 }]\ndata_dir = \"/srv/a\"",
		"JSON as a HCL": `{"data_dir": "/srv/a"}`,
	} {
		if values, ok := parse(".hcl", text); !ok || values["data_dir"] != "/srv/a" {
			t.Errorf("%s: got %v, %v", name, values, ok)
		}
	}
}

func TestParseReportsAMalformedFile(t *testing.T) {
	for _, text := range []string{
		`data_dir = /srv/a`, `acl {`, `a = "\777"`, `a = 99999999999999999999`, "a = \"\x00",
	} {
		if values, ok := parse(".hcl", text); ok {
			t.Errorf("%q: got %v", text, values)
		}
	}
}
