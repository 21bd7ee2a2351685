//go:build lab

package tofu_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestExampleMAAS(t *testing.T) {
	t.Parallel()
	const key = "user.tokenjoin.host.token"
	host, launched := lab.StartServer(t, lab.LXD), lab.Dir(t)
	container, project := host.NewInstance(t), "maas-vms"
	host.Admin(t, "project", "create", project, "-c", "restricted=true", "-c", "restricted.devices.nic=allow")

	e := newExample(t, "maas", host.AdminCommand(t).Env...)
	// As with lxd_instance, an edit leaves the status unknown, and an image takes a new container.
	const platform = `
variable "limit" { default = 1 }
resource "terraform_data" "maas" {
  input            = { status = "Running", limit = var.limit }
  triggers_replace = var.image
  provisioner "local-exec" { command = "touch %[2]s/asked; until rm %[2]s/made 2>/dev/null; do sleep 0.05; done" }
}
locals {
  instance        = %[1]q
  instance_status = terraform_data.maas.output.status
  project         = var.project
}`
	e.replacePlatform(t, "lxd", fmt.Sprintf(platform, container.Name, launched)+
		launcher("container", `toset(["maas"])`, "local.user_data", launched))

	var g *guest
	var token string
	replace := func(args ...string) {
		t.Helper()
		apply := lab.Start(t, e.Command(t, append([]string{"apply", "-auto-approve"}, args...)...))
		awaitUserData(t, apply, launched, "asked")
		lab.Must(t, os.Remove(filepath.Join(launched, "asked")))
		host.Call(t, http.MethodDelete, container.Path(), nil, nil)
		container = host.NewInstanceIn(t, container.Project, container.Name)
		lab.WriteFile(t, filepath.Join(launched, "made"), "")

		g = newGuest(t, awaitUserData(t, apply, launched, "maas"))
		token = awaitToken(t, container, key, apply)
		if dead := host.Certificates(t, container.Name); len(dead) > 0 {
			t.Errorf("the host still trusts %v", dead)
		}
		lab.Exec(t, g.Command(slices.Concat(g.config.Runcmd[0][1:], g.Flags,
			[]string{"--state-dir", g.State, "--lxd-socket", container.Socket})...)).Expect(t, 0)
		apply.Wait(t).Expect(t, 0)
		if container.Get(t, key) != "" {
			t.Error("the spent token is still in the container's config")
		}
	}
	replace()
	e.setVariables(t, map[string]any{"image": "newer"})
	replace()
	replace("-replace=terraform_data.maas")
	e.setVariables(t, map[string]any{"image": "newer", "limit": 2})
	e.Apply(t).Expect(t, 0) // with no guest to wait for

	out := filepath.Join(g.Dir, "var/snap/maas/common/lxd")
	pair := lab.KeyPair{Certificate: lab.ReadFile(t, filepath.Join(out, "client.crt")),
		Key: lab.ReadFile(t, filepath.Join(out, "client.key"))}
	lab.Exec(t, lab.LXD.Client(t, out, "profile", "list")).Expect(t, 0)
	if answer := host.CallAs(t, pair, http.MethodGet, container.Path(),
		nil); answer.HTTPStatus != http.StatusForbidden {
		t.Errorf("MAAS can reach its own container: %+v", answer)
	}
	e.Plan(t, "-out=plan").Expect(t, noChanges)
	wantHidden(t, e.Tofu, token, lab.ParseToken(t, token).Secret)

	e.Destroy(t).Expect(t, 0)
	if left := host.Certificates(t, container.Name); len(left) > 0 {
		t.Errorf("the host still trusts %v", left)
	}
}
