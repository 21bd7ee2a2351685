//go:build lab

package operator_test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestMintsShareAUsersCloudConfig(t *testing.T) {
	t.Parallel()
	const own = "\ufeff#cloud-config\r\n# mine\r\n" +
		"write_files:\r\n- {path: /a, permissions: 0644, append: yes}  # why\r\n"
	v, m := e2e.SharedVault(t), lab.NewMachine(t)
	kv, _ := v.NewSecret(t, map[string]any{"key": "value"})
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
		got := e2e.Tree(t, path)[path]
		if !strings.HasPrefix(text, own) || got.Mode != 0o600 || got.Owner != [2]uint32{lab.UserID, lab.UserID} {
			t.Errorf("the user's file has become %+v", got)
		}
		settings := e2e.Item{}
		for _, name := range names {
			settings[name] = e2e.Item{"out": filepath.Join(m.Dir, name)}
		}
		config, err := json.Marshal(e2e.Item{"joins": settings})
		lab.Must(t, err)
		given := lab.WriteFile(t, filepath.Join(m.Dir, "user-data"), text)
		lab.Exec(t, m.Command("join", "--state-dir", m.State, "--user-data", given,
			"--config", lab.WriteFile(t, filepath.Join(m.Dir, "joins.yaml"), string(config)))).Expect(t, 0)
	}

	alone := mint("alone")
	boot("alone")
	if alone.Wait(t).Expect(t, 0); e2e.Tree(t, path)[path].Mode != 0o644 || lab.ReadFile(t, path) != own {
		t.Errorf("the file was not put back: %+v", e2e.Tree(t, path))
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
	h, dir := e2e.HostOf(t, e2e.SharedServer(t, lab.LXD)), lab.Dir(t)
	path, name := filepath.Join(dir, "file"), lab.UniqueName("client")
	for content, flag := range map[string]string{
		"#!/bin/sh\n": "--cloud-config", "#cloud-config\na: [\n": "--cloud-config", "#cloud-config\na: 1\n": "--json",
	} {
		lab.WriteFile(t, path, content)
		before := e2e.Tree(t, dir)
		e2e.WantFailure(t, h.RunMint(t, "--name", name, "--file", path, flag), e2e.ExitUsage, path)
		if !maps.Equal(before, e2e.Tree(t, dir)) || len(h.PendingSecrets(t, name)) != 0 {
			t.Errorf("%q was changed, or a token was minted for it", content)
		}
	}

	// Each kind of token gives way to the next.
	lab.Must(t, os.Remove(path))
	v := e2e.SharedVault(t)
	kv, _ := v.NewSecret(t, map[string]any{"key": "value"})
	h.RunMint(t, "--name", name, "--file", path).Expect(t, 0)
	v.Mint(t, "--kv", kv, "--file", path)
	h.RunMint(t, "--name", name, "--file", path).Expect(t, 0)
	e2e.WantLive(t, h.Server, lab.ParseToken(t, lab.ReadFile(t, path)))
}
