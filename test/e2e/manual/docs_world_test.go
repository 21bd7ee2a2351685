//go:build lab

package manual_test

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// pristine is a machine with its own /etc, /var/lib and so on, so that an example needs no flag that it does not show.
type pristine struct {
	root     string
	env      []string
	programs []string
}

// The programs are mounted first, since they may lie under one of the folders.
const enterPristine = `root=$1 script=$2; shift 2
for file in "$@" /dev/null /dev/urandom; do
	case $file in /dev/*) to=$root$file ;; *) to=$root/usr/local/bin/${file##*/} ;; esac
	: >>"$to"; mount -n --bind "$file" "$to"
done
for dir in usr/local/bin root home srv opt etc var/lib dev run; do
	mkdir -p "$root/$dir"; mount -n --rbind "$root/$dir" "/$dir"
done
cd /root; exec bash -euo pipefail -c "$script"`

func newPristine(t *testing.T, programs ...string) *pristine {
	t.Helper()
	m := &pristine{root: lab.Dir(t), programs: append(programs, lab.Binary())}
	for _, dir := range []string{"/dev", "/usr/local/bin", "/etc/tokenjoin", "/root"} {
		lab.Must(t, os.MkdirAll(m.path(dir), 0o755))
	}
	for _, file := range []string{"/etc/passwd", "/etc/group", "/etc/machine-id"} {
		lab.WriteFile(t, m.path(file), lab.ReadFile(t, file))
	}
	return m
}

func (m *pristine) path(inside string) string { return filepath.Join(m.root, inside) }

func (m *pristine) shell(t *testing.T, script string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command("unshare",
		append([]string{"--mount", "sh", "-ec", enterPristine, "sh", m.root, script}, m.programs...)...)
	cmd.Env = slices.Concat([]string{
		"HOME=/root", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "CHECKPOINT_DISABLE=1",
		"DBUS_SESSION_BUS_ADDRESS=disabled:", "AWS_EC2_METADATA_DISABLED=true", // as for lab.VaultCommand
	}, m.env)
	return cmd
}

// world is where a group of examples runs: an operator's host with an LXD, its instances, and the other servers.
// It shares none with other tests, since the examples sweep and use fixed names.
type world struct {
	*testing.T
	host   *pristine
	guests map[string]*pristine
	// standIns are pairs: a name or an address in the manual, and the lab's.
	standIns []string

	lxd       *lab.Server
	instances map[string]*lab.Instance
	consul    *lab.Consul
	vault     *lab.Vault
	nomad     *lab.Nomad
}

func newWorld(t *testing.T) *world {
	return &world{T: t, host: newPristine(t), guests: map[string]*pristine{}, instances: map[string]*lab.Instance{}}
}

// run runs a script, which must succeed, and returns its output.
func (w *world) run(m *pristine, script string) string {
	w.Helper()
	return w.start(m, script).Wait(w).Expect(w, 0).Stdout
}

func (w *world) start(m *pristine, script string) *lab.Process {
	w.Helper()
	return lab.Start(w, m.shell(w.T, strings.NewReplacer(w.standIns...).Replace(script)))
}

func (w *world) give(m *pristine, path, content string) {
	w.Helper()
	lab.WriteFile(w, m.path(path), strings.NewReplacer(w.standIns...).Replace(content))
}

func (w *world) startLXD(instances ...string) {
	w.lxd = lab.StartServer(w, lab.LXD)
	client := w.lxd.AdminCommand(w)
	w.host.programs = append(w.host.programs, client.Path)
	w.host.env = append(w.host.env, w.lxd.NewOperator(w).Env...)
	w.standIns = append(w.standIns, " :8443", " "+w.lxd.Address, "203.0.113.7:8443", w.lxd.Address, "10.0.0.1:8443",
		w.lxd.Address)
	for _, name := range instances {
		w.instances[name], w.guests[name] = w.lxd.NewInstanceIn(w, "default", name), newPristine(w.T, client.Path)
		w.instances[name].ServeAt(w, w.guests[name].path("/dev/lxd/sock"))
	}
}

func (w *world) startConsul(options lab.ConsulOptions) {
	options.Servers = 1
	w.consul = lab.StartConsul(w, options)
	w.host.env = append(w.host.env, w.consul.Env()...)
	address := w.consul.Servers[0].HTTPS()
	w.standIns = append(w.standIns, "10.0.0.10:8501", address, "consul.example.com:8501", address, "dc1",
		lab.ConsulDatacenter)
}

// startVault makes the policy and the AppRole "web", which may read secret/app.
func (w *world) startVault() {
	v := lab.StartVault(w, lab.VaultOptions{})
	v.Put(w, "app", map[string]any{"password": "sesame"})
	v.Call(w, http.MethodPut, "sys/policies/acl/web",
		map[string]string{"policy": `path "secret/data/app" { capabilities = ["read"] }`}, nil)
	v.Call(w, http.MethodPost, "sys/auth/approle", map[string]string{"type": "approle"}, nil)
	v.Call(w, http.MethodPost, "auth/approle/role/web", map[string]string{"token_policies": "web"}, nil)
	w.vault = v
	w.host.programs = append(w.host.programs, lab.VaultCommand(w, nil).Path)
	w.host.env = append(w.host.env, v.Env()...)
	w.standIns = append(w.standIns, "10.0.0.10:8200", v.Address(), "vault.example.com:8200", v.Address())
}

func (w *world) startNomad(options lab.NomadOptions) {
	w.nomad = lab.StartNomad(w, options)
	w.host.env = append(w.host.env, w.nomad.Env()...)
	w.standIns = append(w.standIns, "10.0.0.10:4646", w.nomad.Servers[0].HTTPS(), "NOMAD_TOKEN=...",
		"NOMAD_TOKEN="+w.nomad.Management)
}

// lacking returns the host without the variables that an example sets itself, and with ca as its file ca.pem.
func (w *world) lacking(ca string, prefixes ...string) *pristine {
	m := *w.host
	m.env = slices.DeleteFunc(slices.Clone(m.env), func(variable string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	})
	w.give(&m, "/root/ca.pem", lab.ReadFile(w, ca))
	return &m
}

// wantJoined checks that the machine has joins of just these kinds, and that their servers accept them.
func (w *world) wantJoined(m *pristine, kinds ...string) {
	w.Helper()
	var status e2e.Report
	lab.Must(w, json.Unmarshal([]byte(w.run(m, "tokenjoin status --verify --json")), &status))
	var got []string
	for _, join := range status.Joins {
		got = append(got, join.Kind)
	}
	if slices.Sort(got); !slices.Equal(got, kinds) {
		w.Fatalf("joined %v, want %v", got, kinds)
	}
}

// joinWith gives a token to a new machine, which must then join.
func (w *world) joinWith(token, kind string) {
	w.Helper()
	m := newPristine(w.T)
	w.give(m, "/etc/tokenjoin/token", token)
	w.run(m, "tokenjoin")
	w.wantJoined(m, kind)
}

// awaitKey returns the token that a script on the host puts in an instance.
func (w *world) awaitKey(script *lab.Process, instance, key string) (token string) {
	w.Helper()
	lab.Eventually(w, func() error {
		running := script.Running()
		if token = w.instances[instance].Get(w, key); token != "" {
			return nil
		} else if !running {
			w.Fatalf("%s was not given %s by %v", instance, key, script.Wait(w))
		}
		return os.ErrNotExist
	})
	return token
}

// boot runs tokenjoin in an instance once a script on the host has set its key.
func (w *world) boot(script *lab.Process, instance, key, kind string) {
	w.Helper()
	w.awaitKey(script, instance, key)
	w.run(w.guests[instance], "tokenjoin")
	w.wantJoined(w.guests[instance], kind)
}

func (w *world) wantIn(output string, words ...string) {
	w.Helper()
	for _, word := range words {
		if !strings.Contains(output, word) {
			w.Errorf("want %q in:\n%s", word, output)
		}
	}
}
