package e2e_test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestMintsShareAUsersCloudConfig(t *testing.T) {
	t.Parallel()
	const own = "\ufeff#cloud-config\r\n# mine\r\n" +
		"write_files:\r\n- {path: /a, permissions: 0644, append: yes}  # why\r\n"
	v, m := sharedVault(t), lab.NewMachine(t)
	kv, _ := v.newSecret(t, map[string]any{"key": "value"})
	path := lab.WriteFile(t, filepath.Join(lab.Dir(t), "user-data"), own)
	lab.Must(t, os.Chmod(path, 0o644))
	lab.Must(t, os.Chown(path, lab.UserID, lab.UserID))
	mint := func(name string) *lab.Process {
		return lab.Start(t, v.Tokenjoin("mint", "vault", "--kv", kv,
			"--cloud-config", "--file", path, "--join-name", name, "--wait"))
	}
	// The machine gets a copy, as it would from a cloud.
	boot := func(names ...string) {
		var text string
		lab.Eventually(t, func() error {
			if text = lab.ReadFile(t, path); strings.Count(text, "token: ") != len(names) {
				return os.ErrNotExist
			}
			return nil
		})
		got := tree(t, path)[path]
		if !strings.HasPrefix(text, own) || got.mode != 0o600 || got.owner != [2]uint32{lab.UserID, lab.UserID} {
			t.Errorf("the user's file has become %+v", got)
		}
		settings := item{}
		for _, name := range names {
			settings[name] = item{"out": filepath.Join(m.Dir, name)}
		}
		config, err := json.Marshal(item{"joins": settings})
		lab.Must(t, err)
		given := lab.WriteFile(t, filepath.Join(m.Dir, "user-data"), text)
		lab.Exec(t, m.Command("join", "--state-dir", m.State, "--user-data", given,
			"--config", lab.WriteFile(t, filepath.Join(m.Dir, "joins.yaml"), string(config)))).Expect(t, 0)
	}

	alone := mint("alone")
	boot("alone")
	if alone.Wait(t).Expect(t, 0); tree(t, path)[path].mode != 0o644 || lab.ReadFile(t, path) != own {
		t.Errorf("the file was not put back: %+v", tree(t, path))
	}
	runs := []*lab.Process{mint("a"), mint("b"), mint("no")}
	boot("a", "b", "no")
	for _, run := range runs {
		run.Wait(t).Expect(t, 0)
	}
	if got := lab.ReadFile(t, path); got != own {
		t.Errorf("the file is left as %q", got)
	}
}

func TestMintDestroysNoFile(t *testing.T) {
	t.Parallel()
	h, dir := hostOf(t, sharedServer(t, lab.LXD)), lab.Dir(t)
	path, name := filepath.Join(dir, "file"), lab.UniqueName("client")
	for content, flag := range map[string]string{
		"#!/bin/sh\n": "--cloud-config", "#cloud-config\na: [\n": "--cloud-config", "#cloud-config\na: 1\n": "--json",
	} {
		lab.WriteFile(t, path, content)
		before := tree(t, dir)
		wantFailure(t, h.mint(t, "--name", name, "--file", path, flag), exitUsage, path)
		if !maps.Equal(before, tree(t, dir)) || len(h.PendingSecrets(t, name)) != 0 {
			t.Errorf("%q was changed, or a token was minted for it", content)
		}
	}

	// Each kind of token gives way to the next.
	lab.Must(t, os.Remove(path))
	v := sharedVault(t)
	kv, _ := v.newSecret(t, map[string]any{"key": "value"})
	h.mint(t, "--name", name, "--file", path).Expect(t, 0)
	v.Mint(t, "--kv", kv, "--file", path)
	h.mint(t, "--name", name, "--file", path).Expect(t, 0)
	wantLive(t, h.Server, lab.ParseToken(t, lab.ReadFile(t, path)))
}
