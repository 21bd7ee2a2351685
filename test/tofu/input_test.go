//go:build lab

package tofu_test

import (
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestBadAttributesAreRefusedBeforeAnyServerIsAsked(t *testing.T) {
	t.Parallel()
	f := lab.NewTofu(t)
	const join, ticket, bootstrap = `resource "tokenjoin_lxd_join"`, `resource "tokenjoin_consul_ticket"`,
		`resource "tokenjoin_bootstrap"`
	var config string
	var messages []string
	for _, c := range []struct{ block, body, message string }{
		{join, "instance = \"a\"\nttl = \"soon\"", `not a duration of a second or more Next: give one such as "10m"`},
		{join, "instance = \"a\"\njoin = \"a/b\"", "is not a name for a join"},
		{join, "instance = \"a\"\njoin = \"a\"\nkey = \"user.a\"", `"join" cannot be specified when "key" is`},
		{join, "instance = \"a\"\nrestricted = false\nprojects = [\"p\"]", "Only a restricted guest has projects"},
		{join, "instance = \"a\"\nprojects = []", "would give the guest all of them"},
		{ticket, "node = \"a\"\nwait = true", "Next: set instance, or leave out wait"},
		{bootstrap, "kind = \"vault\"\nsecret_file = \"a\"", `must be one of: ["consul" "nomad"]`},
		{bootstrap, `kind = "nomad"`, "[vault_path,age_file,secret_file,secret_wo]"},
		{bootstrap, "kind = \"nomad\"\nsecret_file = \"-\"", "Next: give the secret itself to secret_wo"},
		{bootstrap, "kind = \"nomad\"\nsecret_wo = \"hunter2\"", "the secret in secret_wo is not a UUID"},
		{`ephemeral "tokenjoin_bootstrap_token"`, `age_file = "a"`, "[age_file,age_identity_file]"},
	} {
		config += c.block + ` "` + lab.UniqueName("bad") + "\" {\n" + c.body + "\n}\n"
		messages = append(messages, c.message)
	}
	f.Write(t, "%s", config)
	wantSaid(t, f.Run(t, "validate").Expect(t, 1), messages...)

	f.Write(t, `ephemeral "tokenjoin_bootstrap_token" "it" { secret_file = "missing.token" }`)
	wantSaid(t, f.Plan(t).Expect(t, 1), "missing.token holds no secret", "set accessor")
}

func TestBadLXDInputGivesTheFixAndMintsNothing(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	instance := h.NewInstance(t)
	confined, conf := h.Mint(t, "default"), lab.Dir(t)
	lab.Exec(t, h.Client(t, conf, "remote", "add", "confined", confined.Text())).Expect(t, 0)
	h.tofu.Env = append(h.tofu.Env, "LXD_CONF="+conf)
	h.tofu.Write(t, `
resource "tokenjoin_lxd_join" "bad" {
  for_each = {
    instance = { instance = "nobody" }
    project  = { project = "nowhere" }
    remote   = { remote = "far" }
    rights   = { remote = "confined" }
    key      = { key = "limits.cpu" }
  }
  name     = each.key
  instance = lookup(each.value, "instance", %q)
  project  = lookup(each.value, "project", null)
  remote   = lookup(each.value, "remote", null)
  key      = lookup(each.value, "key", null)
}`, instance.Name)
	wantSaid(t, h.tofu.Apply(t).Expect(t, 1),
		"nobody: there is no such instance Next: create it first, or look for its name and project in `lxc list "+
			"--all-projects`",
		"there is no such project Next: see `lxc project list`",
		`has no remote "far"`, "lxc remote add",
		"you lack the rights", "a remote whose certificate is not restricted",
		"Next: name a key that starts with user.")
	h.Revoke(t, confined.Name)
	h.wantNothing(t, instance)

	h.Configure(t, "core.https_address", "")
	h.declare(t, instance, "")
	wantSaid(t, h.tofu.Apply(t).Expect(t, 1), "does not listen on the network", "lxc config set core.https_address")
	h.wantNothing(t, instance)
}
