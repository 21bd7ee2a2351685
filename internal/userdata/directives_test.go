package userdata_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/userdata"
)

func TestLaunchIndex(t *testing.T) {
	const ownPart = "Content-Type: text/x-tokenjoin\n"
	for name, data := range map[string]string{
		"MIME header":    message("Launch-Index: 5\n\n" + sample),
		"own part":       message(ownPart + "launch-index: 5\n\n" + content),
		"gzip part":      message("Launch-Index: 5\nContent-Transfer-Encoding: base64\n\n" + b64(zip(sample))),
		"enclosing part": message("Launch-Index: 5\n" + message("\n"+sample)),
		"archive":        "#cloud-config-archive\n- {launch-index: 5, content: " + quoted(sample) + "}",
		"cloud-config":   sample + "launch-index: 5\n",
		"JSON": "#cloud-config\n" +
			`{"launch-index": "5", "tokenjoin": {"token": "a", "joins": {"b": {"token": "b"}}}}`,
		"template":        "## template: jinja\n" + sample + "hostname: {{ a }}-b\nlaunch-index: 5\n",
		"header outranks": message("Launch-Index: 5\n\n" + sample + "launch-index: 0\n"),
	} {
		for own, tokens := range map[string]int{"5": 2, "0": 0, "": 0} {
			found, err := userdata.Options{LaunchIndex: func() string { return own }}.Read("user-data", []byte(data))
			held := errors.Is(found.Undecided, userdata.ErrLaunchIndex) && len(found.Held) == 2
			if err != nil || len(found.Tokens) != tokens || len(found.Configs) != tokens/2 ||
				held != (own == "") || len(found.Ignored) != 1-tokens/2 {
				t.Errorf("%s on %q: got %+v, %v", name, own, found, err)
			}
		}
	}
}

func TestTokenIsHeldWhileItsSettingsAreInDoubt(t *testing.T) {
	data := message("\ntokenjoin: {token: hush}", "Launch-Index: 1\n\ntokenjoin: {joins: {default: {out: /a}}}")
	found, err := userdata.Read("user-data", []byte(data))
	if err != nil || len(found.Tokens) > 0 || len(found.Held) != 1 {
		t.Errorf("got %+v, %v", found, err)
	}
}

func TestRedactedPartShowsTheLaunchIndex(t *testing.T) {
	data := message("Launch-Index: 0\n\n"+sample, "Launch-Index: 1\n\ntokenjoin: {token: REDACTED___}")
	found, err := userdata.Read("user-data", []byte(data))
	if err != nil || found.Undecided != nil || len(found.Tokens) > 0 || len(found.Configs) != 1 {
		t.Errorf("got %+v, %v", found, err)
	}
}

func TestMergeDirectives(t *testing.T) {
	part := func(name string) string {
		return fmt.Sprintf("#cloud-config\ntokenjoin:\n  joins: {j: {files: [{path: /%s, template: x}]}}\n", name)
	}
	const appending = "list(append)+dict(no_replace,recurse_list)+str()"
	second := func(header, key string) string { return message("\n"+part("a"), header+"\n"+part("b")+key) }
	for name, c := range map[string]struct {
		data, want string
		lost       int
	}{
		"merge_how":    {second("", "merge_how: "+appending), "/a/b", 0},
		"merge_type":   {second("", "merge_type: 'Dict(recurse-array) + list(prepend)'"), "/b/a", 0},
		"Merge-Type":   {second("Merge-Type: "+appending+"\n", ""), "/a/b", 0},
		"X-Merge-Type": {second("X-Merge-Type: "+appending+"\n", ""), "/a/b", 0},
		"as a list": {
			second("", "merge_how:\n- {name: list, settings: [append]}\n- [dict, no_replace, recurse_list]"), "/a/b", 0,
		},
		"key outranks": {second("Merge-Type: "+appending+"\n", "merge_how: list(prepend)"), "/b/a", 0},
		"archive": {
			"#cloud-config-archive\n- " + quoted(part("a")) + "\n- {Merge-Type: " + quoted(appending) +
				", content: " + quoted(part("b")) + "}\n- " + quoted(part("c")+"merge_how: "+appending), "/a/b/c", 0,
		},
		"first part":    {part("a") + "merge_how: " + appending, "/a", 0},
		"no directive":  {second("", ""), "/b", 1},
		"no recursion":  {second("", "merge_how: list(append)+dict()"), "/a", 1},
		"dict(replace)": {second("", "merge_how: list(append)+dict(replace,recurse_list)"), "/b", 1},
	} {
		found, err := userdata.Read("user-data", []byte(c.data))
		// cloud-init keeps several copies of one user-data, and each is read.
		joins, loadErr := config.Load(config.Schema{}, append(found.Configs, found.Configs...)...)
		if err != nil || loadErr != nil || len(joins) != 1 {
			t.Fatalf("%s: got %+v, %v, %v", name, joins, err, loadErr)
		}
		got := ""
		for _, f := range joins[0].Files {
			got += f.Path
		}
		if got != c.want || len(found.Ignored) != c.lost {
			t.Errorf("%s: got %s and %q, want %s", name, got, found.Ignored, c.want)
		}
	}
}

func TestEncodedItemsOfAnArchive(t *testing.T) {
	for name, item := range map[string]string{
		"binary": "content: !!binary " + b64(zip(sample)),
		"typed":  "type: application/x-gzip\n  content: !!binary " + b64(zip(block)),
		"text":   "type: text/x-tokenjoin\n  content: !!binary " + b64(content),
		"header": "Content-Transfer-Encoding: base64\n  content: " + b64(sample),
	} {
		wantSample(t, name, "#cloud-config-archive\n- "+item+"\n")
	}
	wantSample(t, "JSON with no heading", b64(
		`{"tokenjoin": {"token": "hush-one", "joins": {"maas": {"token": "hush-two", "out": "/srv/maas"}}}}`))
}

func TestNearMissesAreReported(t *testing.T) {
	const token = "tj1.consul.hushhushhushhushhushhush"
	for data, notes := range map[string]int{
		"#cloud-config\nTokenjoin:\n  token: hush\n":                    1,
		"#cloud-config\ntoken_join: {token: hush}\n":                    1,
		"#cloud-config\ntokenjion: {token: hush}\n":                     1,
		"#cloud-config\ntokenjoin.token: hush\n":                        1,
		"#cloud-config\ntokenjoin:\ntoken: hush\n":                      1,
		"#cloud-config\ntokenjoin: {token: hush}\njoins: {a: {}}\n":     1,
		"#cloud-config\ntoken: " + token:                                1,
		"#cloud-config\nsnap:\n  tokenjoin:\n    token: hush\n":         1,
		"## template: jinja\n#cloud-config\nTokenjoin: {token: hush}\n": 1,
		"TokenJoin: {token: hush}\n":                                    1,
		"joins: {a: {token: hush}}\n":                                   1,
		token + "\n":                                                    1,
		message("Content-Type: text/x-yaml\n\n" + block):                1,
		message("Content-Type: text/tokenjoin\n\ntoken: hush"):          1,
		sample: 0,
		"#cloud-config\ntoken: hush\nubuntu_pro: {token: hush}\n":            0,
		"#cloud-config\napt: {sources: {tokenjoin: {source: deb}}}\n":        0,
		"#cloud-config\nwrite_files:\n- content: |\n    tokenjoin: {a: b}\n": 0,
		"#!/bin/sh\necho " + token + " >/etc/tokenjoin/token\n":              0,
	} {
		found, err := userdata.Read("user-data", []byte(data))
		if err != nil || len(found.Ignored) != notes || strings.Contains(fmt.Sprint(found.Ignored), "hush") {
			t.Errorf("%q: got %q, %v", data, found.Ignored, err)
		}
	}
}

func TestUnwrap(t *testing.T) {
	const minted = "#cloud-config\ntokenjoin:\n  joins:\n    vault:\n      token: hush\n"
	for text, c := range map[string]struct {
		token string
		err   error
	}{
		"hush":                                   {"hush", nil},
		minted:                                   {"hush", nil},
		strings.ReplaceAll(minted, "\n", "\r\n"): {"hush", nil},
		"\ufeff{\n\"token\": \"hush\"\n}\n":      {"hush", nil},
		`{"token": "REDACTED___"}`:               {"", nil},
		`{"token": "hush"} {"token": "hush-two"}`:  {"", userdata.ErrSeveralTokens},
		`{"kind": "lxd", "delivered": "/a/token"}`: {"", userdata.ErrDelivered},
		sample:                     {"", userdata.ErrSeveralTokens},
		minted + "      out: /a\n": {"hush", userdata.ErrHasSettings},
		minted + "launch-index: 1": {"", userdata.ErrLaunchIndex},
	} {
		token, _, err := userdata.Unwrap(text)
		if token != c.token || !errors.Is(err, c.err) || strings.Contains(fmt.Sprint(err), "hush") {
			t.Errorf("%q: got %q, %v", text, token, err)
		}
	}
}
