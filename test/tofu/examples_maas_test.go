//go:build lab

package tofu_test

import (
	"fmt"
	"net/http"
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
	e.replacePlatform(t, "lxd", fmt.Sprintf("locals {\ninstance = %q\nproject = var.project\n}", container.Name)+
		launcher("container", `toset(["maas"])`, "local.user_data", launched))
	apply := lab.Start(t, e.Command(t, "apply", "-auto-approve"))

	g := newGuest(t, awaitUserData(t, apply, launched, "maas"))
	var token string
	lab.Eventually(t, func() error {
		if token = container.Get(t, key); token == "" {
			return fmt.Errorf("no token; tofu said %s", apply.Stderr())
		}
		return nil
	})
	lab.Exec(t, g.Command(slices.Concat(g.config.Runcmd[0][1:], g.Flags,
		[]string{"--state-dir", g.State, "--lxd-socket", container.Socket})...)).Expect(t, 0)
	apply.Wait(t).Expect(t, 0)
	if container.Get(t, key) != "" {
		t.Error("the spent token is still in the container's config")
	}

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
