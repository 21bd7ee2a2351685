//go:build lab

package tofu_test

import (
	"fmt"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestLXDImportAdoptsWithoutMintingOrRevoking(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	f, minted, byHand := h.tofu, h.NewInstance(t), h.NewInstance(t)
	lab.Exec(t, h.NewOperator(t).Command("mint", "lxd", "--instance", minted.Name, "--join-name", "host")).Expect(t, 0)
	boot(t, minted)
	client := h.Trust(t, lab.NewKeyPair(t, time.Now().Add(-time.Hour)), "default")
	first, second := h.onlyCertificate(t, minted.Name), h.onlyCertificate(t, client)

	h.tofu.Write(t, "resource \"tokenjoin_lxd_join\" \"minted\" {\ninstance = %q\njoin = \"host\"\n}", minted.Name)
	for _, id := range []string{"a//b", "a/b/c/d", byHand.Name, "default/nobody/" + client,
		"default/" + byHand.Name + "/" + minted.Name} {
		f.Run(t, "import", "tokenjoin_lxd_join.minted", id).Expect(t, 1)
	}
	f.Run(t, "import", "tokenjoin_lxd_join.minted", minted.Name).Expect(t, 0)
	f.Plan(t).Expect(t, noChanges)

	lab.WriteFile(t, filepath.Join(f.Dir, "more.tf"), fmt.Sprintf(`
import {
  to = tokenjoin_lxd_join.by_hand
  id = "default/%s/%s"
}
resource "tokenjoin_lxd_join" "by_hand" {
  instance   = %[1]q
  name       = %[2]q
  restricted = true
  projects   = ["default"]
  triggers   = { image = "a" }
  wait       = true
}`, byHand.Name, client))
	before := h.Contents(t)
	f.Plan(t, "-out=plan").Expect(t, hasChanges)
	if after := h.Contents(t); !reflect.DeepEqual(before, after) {
		t.Errorf("the plan changed the server from %v to %v", before, after)
	}
	wantSaid(t, f.Apply(t, "plan").Expect(t, 0), "1 imported, "+updatedInPlace)
	f.Plan(t).Expect(t, noChanges)
	h.wantClient(t, first, minted.Name)
	h.wantClient(t, second, client, "default")
	wantNoKey(t, minted, byHand)

	f.Destroy(t).Expect(t, 0)
	h.wantNothing(t, minted, byHand)
}

func (h host) loseRecords(t *testing.T) {
	t.Helper()
	for name := range h.Records(t) {
		h.Admin(t, "profile", "delete", "--project=tokenjoin", name)
	}
}

func TestLXDJoinOutlivesItsRecord(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	f, instance := h.tofu, h.NewInstance(t)
	h.declare(t, instance, "wait = true")
	apply := lab.Start(t, f.Command(t, "apply", "-auto-approve"))
	awaitKey(t, instance, apply)
	m := boot(t, instance)
	apply.Wait(t).Expect(t, 0)
	fingerprint := h.onlyCertificate(t, instance.Name)

	h.loseRecords(t)
	h.update(t, instance, "")
	h.wantClient(t, fingerprint, instance.Name)
	wantNoKey(t, instance)

	h.loseRecords(t)
	f.Apply(t, "-replace=tokenjoin_lxd_join.it").Expect(t, 0)
	if left := h.Certificates(t, instance.Name); len(left) > 0 {
		t.Fatalf("the server still trusts %v", left)
	}

	// No apply has seen the certificate that the guest gets now.
	rejoin(t, m)
	fingerprint = h.onlyCertificate(t, instance.Name)
	h.loseRecords(t)
	f.Plan(t).Expect(t, noChanges)
	wantSaid(t, f.Destroy(t).Expect(t, 1), "tokenjoin revoke lxd "+fingerprint[:12])
	h.wantClient(t, fingerprint, instance.Name)
	h.Revoke(t, instance.Name)
	f.Destroy(t).Expect(t, 0)
	h.wantNothing(t, instance)
}
