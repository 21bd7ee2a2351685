//go:build lab

package sources_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

const (
	cloudLib       = "/var/lib/cloud"
	cloudRun       = "/run/cloud-init"
	cloudLog       = "/var/log/cloud-init.log"
	cloudInstance  = cloudLib + "/instances/now"
	publicMetadata = cloudRun + "/instance-data.json"
)

func cloudConfigWith(token string) string {
	return "#cloud-config\npackages: [jq]\ntokenjoin:\n  token: " + token + "\nruncmd: [tokenjoin]\n"
}

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func byUserData(t *testing.T, m *lab.Machine, token string) func() bool {
	path := lab.WriteFile(t, filepath.Join(m.Dir, "given", "user-data"), cloudConfigWith(token))
	if !slices.Contains(m.Flags, path) {
		m.Flags = append(m.Flags, "--user-data", path)
	}
	return func() bool { return strings.Contains(lab.ReadFile(t, path), token) }
}

func TestCloudConfigContract(t *testing.T) {
	t.Parallel()
	e2e.Contract{Target: e2e.ConsulTarget{ConsulCluster: e2e.SharedConsul(t)}, Deliver: byUserData}.RunForSource(t)
}

// bootCloudInit writes the files that cloud-init keeps of user-data and of a metadata key. The whole lab
// shares them, so a test that calls this must not be parallel.
func bootCloudInit(t *testing.T, userData, key string) {
	t.Helper()
	t.Cleanup(func() {
		for _, path := range []string{cloudLib, cloudRun, cloudLog} {
			_ = os.RemoveAll(path)
		}
	})
	lab.WriteFile(t, cloudInstance+"/user-data.txt", userData)
	lab.Must(t, os.MkdirAll(cloudRun, 0o755))
	_ = os.Symlink(cloudInstance, cloudLib+"/instance")
	cmd := exec.Command("python3", "-c", `
import gzip, json, os, pickle, sys
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
instance, run, key = sys.argv[1], sys.argv[2], sys.stdin.read()
raw = open(instance + "/user-data.txt", "rb").read()
text = (gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw).decode()
message = MIMEMultipart()
message.attach(MIMEText(text, "cloud-config", "utf-8"))
data = json.dumps({"ds": {"config": {"user.key": key, "cloud-init.user-data": text}}}).encode()
for path, content, mode in [
    (instance + "/user-data.txt.i", message.as_bytes(), 0o600),
    (instance + "/cloud-config.txt", text.encode(), 0o600),
    (instance + "/obj.pkl", pickle.dumps({"raw": raw, "userdata": message, "metadata": {"user.key": key}}), 0o400),
    (run + "/instance-data.json", data, 0o644),
    (run + "/instance-data-sensitive.json", data, 0o600),
]:
    open(path, "wb").write(content)
    os.chmod(path, mode)`, cloudInstance, cloudRun)
	cmd.Stdin = strings.NewReader(key)
	lab.Exec(t, cmd).Expect(t, 0)
}

// cachesWith loads each cache as cloud-init would, and lists those that hold the token.
func cachesWith(t *testing.T, token string) []string {
	t.Helper()
	cmd := exec.Command("python3", "-c", `
import email, gzip, json, os, pickle, sys
token = sys.stdin.read()
unzip = lambda raw: gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
parts = lambda message: [p.get_payload(decode=True) for p in message.walk()]
for top in sys.argv[1:]:
    for folder, _, names in os.walk(top):
        for name in names:
            content = unzip(open(os.path.join(folder, name), "rb").read())
            if name.endswith(".pkl"):
                d = pickle.loads(content)
                content = [unzip(d["raw"]), parts(d["userdata"]), d["metadata"]]
            elif name.endswith(".json"):
                content = json.loads(content)
            elif name.endswith(".i"):
                content = parts(email.message_from_bytes(content))
            if token in repr(content):
                print(os.path.join(folder, name))`, cloudLib, cloudRun)
	cmd.Stdin = strings.NewReader(token)
	return strings.Fields(lab.Exec(t, cmd).Expect(t, 0).Stdout)
}

func copiesIn(t *testing.T, result lab.Result, state string) (places []string) {
	t.Helper()
	for _, c := range e2e.OnlyJoin(t, result).Copies {
		if c.State == state {
			places = append(places, c.Place)
		}
	}
	return places
}

func redactCommand(m *lab.Machine, args ...string) *exec.Cmd {
	return m.Command(append([]string{"redact", "--state-dir", m.State}, args...)...)
}

func TestCloudInitCachesAreErasedOnEveryBoot(t *testing.T) {
	s, m := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t)
	token := s.Mint(t)
	boot := func() { bootCloudInit(t, gzipped(cloudConfigWith(token.Text())), token.Text()) }
	boot()
	before := e2e.Tree(t, cloudLib, cloudRun)
	if n := len(cachesWith(t, token.Text())); n != 6 {
		t.Fatalf("the token is in %d caches to begin with", n)
	}
	log, err := os.OpenFile(lab.WriteFile(t, cloudLog, "failed at "+token.Text()+"\n"), os.O_WRONLY|os.O_APPEND, 0)
	lab.Must(t, err)
	defer log.Close()

	joined := m.Join(t, "--json").Expect(t, 0)
	e2e.WantTrusted(t, s, token, m.Out)
	if left := cachesWith(t, token.Text()); len(left) > 0 || len(copiesIn(t, joined, "erased")) != 6 {
		t.Fatalf("the token is in %v after %v", left, joined)
	}
	for path, now := range e2e.Tree(t, cloudLib, cloudRun) {
		if was := before[path]; now.Mode != was.Mode || len(now.Content) != len(was.Content) {
			t.Errorf("the mode or length of %s has changed", path)
		}
	}
	_, err = log.WriteString("still logging\n")
	lab.Must(t, err)
	if text := lab.ReadFile(t, cloudLog); !strings.HasPrefix(text, "failed at REDACTED_") ||
		!strings.HasSuffix(text, "_\nstill logging\n") {
		t.Errorf("the log is now %q", text)
	}

	for _, cure := range []*exec.Cmd{m.JoinCommand(), redactCommand(m)} {
		boot()
		if status := m.Status(t, "--json").Expect(t, 0); len(copiesIn(t, status, "pending")) != 6 {
			t.Errorf("want the copies that came back from %v", status)
		}
		result := lab.Exec(t, cure).Expect(t, 0)
		if left := cachesWith(t, token.Text()); len(left) > 0 {
			t.Errorf("the token is in %v after %v", left, result)
		}
	}
}

func TestUnspentTokenIsHiddenFromUsersAndNotLost(t *testing.T) {
	s, m, address := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t), lab.FreeAddress()
	token := s.Mint(t).At(address)
	wantHidden := func() {
		t.Helper()
		if left := cachesWith(t, token.Text()); len(left) != 5 || slices.Contains(left, publicMetadata) {
			t.Fatalf("the token is in %v", left)
		}
	}
	bootCloudInit(t, cloudConfigWith(token.Text()), "")
	lab.Exec(t, redactCommand(m)).Expect(t, 0)
	wantHidden()
	if e2e.Exists(m.State) {
		t.Error("redact made a journal")
	}

	bootCloudInit(t, cloudConfigWith(token.Text()), "")
	run := lab.Start(t, m.JoinCommand())
	e2e.AwaitProgress(t, run)
	wantHidden()
	lab.Exec(t, redactCommand(m)).Expect(t, 0)
	lab.NewProxy(t, address, s.Address)
	run.Wait(t).Expect(t, 0)
	e2e.WantTrusted(t, s, token, m.Out)
}

func TestErasingOneJoinsTokenKeepsAnothers(t *testing.T) {
	s, m := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t)
	one, two := s.Mint(t), s.Mint(t)
	m.Out = ""
	bootCloudInit(t, gzipped(fmt.Sprintf("#cloud-config\ntokenjoin:\n  joins:\n    one: {token: %s, out: %s/one}\n   "+
		" two: {token: %s, out: %[2]s/two}\n",
		one.Text(), m.Dir, two.Text())), "")
	m.Join(t, "one").Expect(t, 0)
	if spent, unspent := cachesWith(t, one.Text()), cachesWith(t, two.Text()); len(spent) != 0 || len(unspent) != 5 {
		t.Fatalf("the spent token is in %v, and the other in %v", spent, unspent)
	}
	m.Join(t).Expect(t, 0)
	e2e.WantTrusted(t, s, one, m.Dir+"/one")
	e2e.WantTrusted(t, s, two, m.Dir+"/two")
	for path, state := range e2e.Tree(t, m.State) {
		if strings.Contains(state.Content, one.Text()) || strings.Contains(state.Content, two.Text()) {
			t.Errorf("%s holds a token", path)
		}
	}
}

func TestEachPlaceOfUserData(t *testing.T) {
	s := e2e.SharedServer(t, lab.LXD)
	for _, c := range []struct{ path, userData string }{
		{cloudInstance + "/vendor-data.txt", "#!/bin/sh\n"},
		{cloudInstance + "/vendor-data2.txt", ""},
		{cloudLib + "/seed/nocloud/user-data", ""},
		{cloudLib + "/seed/nocloud-net/vendor-data", ""},
		{cloudInstance + "/cloud-config.txt",
			"## template: jinja\n#cloud-config\ntokenjoin:\n  token: {{ ds.meta_data.token }}\n"},
		{cloudInstance + "/user-data.txt.i", "#include https://example.com/user-data\n"},
	} {
		t.Run(c.path, func(t *testing.T) {
			m, token := lab.NewMachine(t), s.Mint(t)
			bootCloudInit(t, c.userData, "")
			text := cloudConfigWith(token.Text())
			if strings.HasSuffix(c.path, ".i") {
				text = "MIME-Version: 1.0\nContent-Type: text/cloud-config\n\n" + text
			}
			lab.WriteFile(t, c.path, text)
			e2e.WantCopy(t, m.Join(t, "--json").Expect(t, 0), "erased")
			e2e.WantTrusted(t, s, token, m.Out)
		})
	}
}

func TestUserDataOverridesVendorDataAndCanTurnItOff(t *testing.T) {
	s, m := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t)
	token := s.Mint(t)
	m.Out = ""
	bootCloudInit(t, "#cloud-config\nvendor_data: {enabled: False}\n", "")
	lab.WriteFile(t, cloudInstance+"/vendor-data.txt",
		fmt.Sprintf("#cloud-config\ntokenjoin: {joins: {default: {token: %s, out: %s/vendor}}}", token.Text(), m.Dir))
	e2e.WantFailure(t, m.Join(t), e2e.ExitNoToken)

	bootCloudInit(t, fmt.Sprintf("#cloud-config\ntokenjoin: {joins: {default: {out: %s/user}}}", m.Dir), "")
	m.Join(t).Expect(t, 0)
	e2e.WantTrusted(t, s, token, m.Dir+"/user")
}

func TestOthersUserDataDoesNotStopAJoin(t *testing.T) {
	s := e2e.SharedServer(t, lab.LXD)
	for name, userData := range map[string]string{
		"template": "## template: jinja\n#cloud-config\n{% if v1.distro %}\nruncmd: [tokenjoin]\n{% endif %}\n",
		"broken":   "#cloud-config\n\truncmd: [tokenjoin\n",
		"bomb":     strings.Repeat(gzipped(strings.Repeat("\x00", 8<<20)), 100),
	} {
		t.Run(name, func(t *testing.T) {
			m, token := lab.NewMachine(t), s.Mint(t)
			bootCloudInit(t, "", "")
			lab.WriteFile(t, cloudInstance+"/user-data.txt", userData)
			e2e.WantFailure(t, m.Join(t), e2e.ExitNoToken, "user-data")
			m.GiveToken(t, token.Text())
			m.Join(t).Expect(t, 0)
			e2e.WantTrusted(t, s, token, m.Out)
		})
	}
}

func TestEarlierInstancesAreErasedAndNeverOffered(t *testing.T) {
	s, m := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t)
	token := s.Mint(t)
	bootCloudInit(t, "", "")
	lab.WriteFile(t, cloudLib+"/instances/before/user-data.txt", cloudConfigWith(token.Text()))
	e2e.WantFailure(t, m.Join(t), e2e.ExitNoToken)
	e2e.WantLive(t, s, token)

	m.GiveToken(t, token.Text())
	m.Join(t).Expect(t, 0)
	if left := cachesWith(t, token.Text()); len(left) > 0 {
		t.Errorf("the token is in %v", left)
	}
}

func TestTokenFromWriteFilesIsErasedInsideItsEncoding(t *testing.T) {
	s, m := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t)
	token := s.Mint(t)
	encoded := base64.StdEncoding.EncodeToString([]byte(gzipped(token.Text())))
	bootCloudInit(t,
		"#cloud-config\nwrite_files:\n- {path: /etc/tokenjoin/token, encoding: gz+b64, content: "+encoded+"}\n", "")
	m.GiveToken(t, token.Text())
	m.Join(t).Expect(t, 0)
	if left := cachesWith(t, encoded[40:80]); len(left) > 0 {
		t.Errorf("the token is in %v", left)
	}
}

func TestThePlatformsCopiesAreReportedAsReadOnly(t *testing.T) {
	s, m := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t)
	token, instance := s.Mint(t), e2e.InInstance(t, s, m)
	userData := cloudConfigWith(token.Text())
	instance.Set(t, "cloud-init.user-data", userData)
	bootCloudInit(t, userData, "")
	seed := lab.WriteFile(t, cloudLib+"/seed/nocloud/user-data", userData)
	lab.MakeReadOnly(t, filepath.Dir(seed))
	disk := lab.WriteFile(t, "/dev/disk/by-label/cidata", "\x00CD001\x00"+userData+"\x00")
	t.Cleanup(func() { _ = os.RemoveAll("/dev/disk") })

	want := []string{"cloud-config:" + seed + "#default", "cloud-config:" + disk, "lxd:cloud-init.user-data"}
	for _, result := range []lab.Result{m.Join(t, "--json"), m.Join(t, "--json")} {
		if got := copiesIn(t, result.Expect(t, 0), "read-only"); !slices.Equal(got, want) {
			t.Errorf("want %v from %v", want, result)
		}
	}
	if instance.Get(t, "cloud-init.user-data") != userData {
		t.Error("the instance's user-data has changed")
	}
	instance.Set(t, "cloud-init.user-data", "#cloud-config\n")
	if result := m.Join(t, "--json").Expect(t, 0); !slices.Equal(copiesIn(t, result, "read-only"), want[:2]) {
		t.Errorf("want %v from %v", want[:2], result)
	}
}

func TestUserDataFromAPipeAndTheFilter(t *testing.T) {
	t.Parallel()
	s, m := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t)
	token := s.Mint(t)
	feed := func(cmd *exec.Cmd) lab.Result {
		cmd.Stdin = strings.NewReader(cloudConfigWith(token.Text()))
		return lab.Exec(t, cmd).Expect(t, 0)
	}
	if got := feed(redactCommand(m, "--filter")).Stdout; got != cloudConfigWith(token.Text()) {
		t.Errorf("an unspent token became %q", got)
	}
	if joined := feed(m.JoinCommand("--user-data", "-", "--json")); len(e2e.OnlyJoin(t, joined).Copies) != 0 {
		t.Errorf("want no copies from %v", joined)
	}
	e2e.WantTrusted(t, s, token, m.Out)
	mark := "REDACTED" + strings.Repeat("_", len(token.Text())-len("REDACTED"))
	if got := feed(redactCommand(m, "--filter")).Stdout; got != cloudConfigWith(mark) {
		t.Errorf("a spent token became %q", got)
	}

	other := lab.NewMachine(t)
	other.GiveToken(t, mark)
	e2e.WantFailure(t, other.Join(t), e2e.ExitNoToken)
}

func TestSourceNamesAFileOfUserData(t *testing.T) {
	t.Parallel()
	s, m := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t)
	token, other := s.Mint(t), s.Mint(t)
	path := lab.WriteFile(t, m.Dir+"/seed",
		"\ufeff#cloud-config\r\ntokenjoin:\r\n  token: "+other.Text()+"\r\n  joins: {maas: {token: "+token.Text()+"}}\r\n")
	m.GiveConfig(t, "joins: {maas: {source: {cloud-config: "+path+"}}}")
	e2e.WantCopy(t, m.Join(t, "--json").Expect(t, 0), "erased")
	m.Join(t).Expect(t, 0)
	e2e.WantTrusted(t, s, token, m.Out)
	e2e.WantLive(t, s, other)
}

func TestBadUserDataSpendsNothing(t *testing.T) {
	t.Parallel()
	s := e2e.SharedServer(t, lab.LXD)
	token := s.Mint(t)
	good := cloudConfigWith(token.Text())
	for userData, cause := range map[string]string{
		good + "\tbroken": "not valid YAML",
		strings.Replace(good, "  token:", "  tokne:", 1):    "line 4",
		gzipped(good + strings.Repeat("#", 17<<20)):         "16 MiB",
		cloudConfigWith(token.Text()[:len(token.Text())/2]): "truncated",
	} {
		m := lab.NewMachine(t)
		path := lab.WriteFile(t, m.Dir+"/user-data", userData)
		before := e2e.Tree(t, m.Dir)
		result := m.Join(t, "--user-data", path)
		e2e.WantFailure(t, result, e2e.ExitUsage, cause, path)
		if strings.Contains(result.Stderr, token.Text()[:40]) || !maps.Equal(before, e2e.Tree(t, m.Dir)) {
			t.Errorf("showed the token or changed the disk: %v", result)
		}
	}
	m := lab.NewMachine(t)
	e2e.WantFailure(t, m.Join(t, "--user-data", m.Dir+"/absent"), e2e.ExitUsage, "--user-data")
	byUserData(t, m, token.Text())
	path := lab.WriteFile(t, m.Dir+"/other", cloudConfigWith(s.Mint(t).Text()))
	e2e.WantFailure(t, m.Join(t, "--user-data", path), e2e.ExitUsage, "two different tokens", path, "given/user-data")
	m.GiveConfig(t, "token: "+token.Text())
	e2e.WantFailure(t, m.Join(t), e2e.ExitUsage, "could not be erased", "/etc/tokenjoin/[NAME.]token")
	e2e.WantLive(t, s, token)
}
