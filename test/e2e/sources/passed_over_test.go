//go:build lab

package sources_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// plant writes files that the whole lab shares, so a test that calls it must not be parallel.
func plant(t *testing.T, files map[string]string) {
	t.Helper()
	for path, text := range files {
		lab.WriteFile(t, path, text)
		t.Cleanup(func() { _ = os.Remove(path) })
	}
}

func TestConfigYmlIsReadAheadOfConfigYaml(t *testing.T) {
	s, m := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t)
	token := s.Mint(t)
	m.Out = ""
	m.GiveToken(t, token.Text())
	plant(t, map[string]string{
		"/etc/tokenjoin/config.yml": fmt.Sprintf(
			"joins: {default: {out: %s/yml, files: [{path: %[1]s/file, template: x}]}}", m.Dir),
		"/etc/tokenjoin/config.yaml": fmt.Sprintf("joins: {default: {out: %s/yaml}}", m.Dir),
	})
	m.Join(t).Expect(t, 0)
	e2e.WantTrusted(t, s, token, m.Dir+"/yaml")
	if !e2e.Exists(m.Dir + "/file") {
		t.Error("config.yml was not read")
	}
}

func TestMisnamedFilesAndCredentialsAreNamed(t *testing.T) {
	missed, quiet := map[string]string{}, map[string]string{}
	for _, path := range []string{
		"/etc/tokenjoin/token.txt", "/etc/tokenjoin/Token", "/etc/tokenjoin/config.json", "/etc/tokenjoin/maas.yaml",
		"/etc/tokenjoin/config.d/x.yaml.txt", "/etc/tokenjoin/config.d/a.token", "/run/tokenjoin/config.yaml",
		"/etc/tokenjoin.yaml", "/run/credstore/Tokenjoin.token", "/run/credstore/tokenjoin-token",
		"/run/credstore.encrypted/tokenjoin.token",
	} {
		missed[path] = "hush"
	}
	for _, path := range []string{
		"/etc/tokenjoin/tokenjoin-ca.pem", "/etc/tokenjoin/config.yaml~", "/run/credstore/b",
	} {
		quiet[path] = "hush"
	}
	plant(t, missed)
	plant(t, quiet)
	result := lab.NewMachine(t).Join(t, "--timeout=0")
	for path := range missed {
		e2e.WantFailure(t, result, e2e.ExitNoToken, path)
	}
	for path, text := range quiet {
		if strings.Contains(result.Stderr, path) || strings.Contains(result.Stderr, text) {
			t.Errorf("%s or its content is shown by %v", path, result)
		}
	}
}

func TestMetadataSaysWhatItPassedOver(t *testing.T) {
	g := onCloud(t, lab.EC2)
	token := g.server.Mint(t)
	g.service.Set("#include https://example.com/a\n", map[string]string{"TokenJoin_Token": token.Text()})
	result := g.join(t, e2e.Briefly)
	e2e.WantFailure(t, result, e2e.ExitNoToken, "ec2/tags/TokenJoin_Token", "#include")
	g.wantUnspent(t, result, token)
}

func TestLaunchIndexFromMetadata(t *testing.T) {
	t.Parallel()
	for _, cloud := range []lab.Cloud{lab.EC2, lab.OpenStack, lab.Hetzner} {
		t.Run(cloud.Name, func(t *testing.T) {
			g := onCloud(t, cloud)
			own, other := g.server.Mint(t), g.server.Mint(t)
			const part = "- {launch-index: %d, content: %q}\n"
			g.service.Set("#cloud-config-archive\n"+fmt.Sprintf(part+part,
				0, userDataWith(own.Text()), 5, userDataWith(other.Text())), nil)
			result := g.join(t)
			g.wantUnspent(t, result, other)
			if cloud.Name != lab.Hetzner.Name {
				g.wantSpent(t, own, result)
				return
			}
			e2e.WantFailure(t, result, e2e.ExitUsage, "launch-index")
			g.wantUnspent(t, result, own)
		})
	}
}

func TestGzipInAnArchiveIsSpentAndErased(t *testing.T) {
	t.Parallel()
	s, m := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t)
	token := s.Mint(t)
	packed := base64.StdEncoding.EncodeToString([]byte(gzipped(cloudConfigWith(token.Text()))))
	path := lab.WriteFile(t, filepath.Join(m.Dir, "user-data"), "#cloud-config-archive\n- content: !!binary |\n"+
		regexp.MustCompile(`.{1,76}`).ReplaceAllString(packed, "    $0\n")+"- '#!/bin/sh'\n")
	e2e.WantCopy(t, m.Join(t, "--json", "--user-data", path).Expect(t, 0), "erased")
	e2e.WantTrusted(t, s, token, m.Out)
	e2e.WantFailure(t, lab.NewMachine(t).Join(t, e2e.Briefly, "--user-data", path), e2e.ExitNoToken)
}

func TestJinjaModeIsReadAsTyped(t *testing.T) {
	s, m := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t)
	path := filepath.Join(m.Dir, "file")
	const block = "tokenjoin:\n  token: %s\n  joins: {default: {files: [{path: %s, template: x, mode: %s}]}}\n"
	bootCloudInit(t, "## template: jinja\n#cloud-config\n"+fmt.Sprintf(block, "{{ t }}", path, "0640"), "")
	rendered := "#cloud-config\n" + fmt.Sprintf(block, s.Mint(t).Text(), path, "416")
	lab.WriteFile(t, cloudInstance+"/cloud-config.txt", rendered)
	m.Join(t).Expect(t, 0)
	if mode := e2e.Tree(t, path)[path].Mode; mode != 0o640 {
		t.Errorf("the mode is %v", mode)
	}
}
