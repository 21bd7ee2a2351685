//go:build lab

package lxd_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// listedMachines returns the rows of `list` by name.
func listedMachines(t *testing.T, h e2e.LXDHost) map[string]operator.Machine {
	t.Helper()
	var report struct{ Machines []operator.Machine }
	result := lab.Exec(t, h.Desk.Command("list", "lxd", "--json")).Expect(t, 0)
	lab.Must(t, json.Unmarshal([]byte(result.Stdout), &report))
	rows := map[string]operator.Machine{}
	for _, row := range report.Machines {
		rows[row.Name] = row
	}
	return rows
}

// awaitNextSecond is for what a certificate's times, which have no fractions, must tell apart.
func awaitNextSecond(t *testing.T) {
	now := time.Now().Unix()
	lab.Eventually(t, func() error {
		if time.Now().Unix() == now {
			return errors.New("it is the same second")
		}
		return nil
	})
}

func TestLXDListShowsEachStateAndChangesNothing(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h e2e.LXDHost) {
		if rows := listedMachines(t, h); len(rows) != 0 {
			t.Fatalf("a new server lists %v", rows)
		}
		h.Printed(t, "--name", "late", "--ttl=1s")
		all := h.Named(t, "waiting", "member", "gone")
		waiting, member, gone := all[0], all[1], all[2]
		h.MintInto(t, waiting, "--ttl=1h")
		h.MintInto(t, member)
		bootInstance(t, member)
		h.Restrict(t, "member", "default")
		h.Rename(t, member)
		h.Redeem(t, e2e.NewPair(t), h.MintInto(t, gone))
		h.Admin(t, "delete", "gone")
		h.Redeem(t, e2e.NewPair(t), h.Printed(t, "--name", "removed"))
		h.Revoke(t, "removed")
		h.Redeem(t, e2e.NewPair(t), h.Mint(t)) // not tokenjoin's
		awaitNextSecond(t)

		before := h.Contents(t)
		rows := listedMachines(t, h)
		h.WantContents(t, before)
		want := map[string]operator.State{
			"late": operator.Expired, "waiting": operator.Pending, "member": operator.Joined,
			"gone": operator.Orphaned, "removed": operator.Revoked,
		}
		for name, row := range rows {
			if row.State != want[name] || len(rows) != len(want) || (row.Reason == "") != (name == "member") {
				t.Errorf("want %v, got %+v among %d", want, row, len(rows))
			}
		}
		if row := rows["member"]; row.Instance != member.Name || row.Fingerprint != h.Certificates(t, "member")[0] ||
			!slices.Equal(row.Rights.Projects, []string{"default"}) || time.Until(row.Expires) < 365*24*time.Hour {
			t.Errorf("want the present name, and the certificate's rights and expiry, in %+v", row)
		}
		if left := time.Until(rows["waiting"].Expires); left <= 0 || left > time.Hour ||
			!rows["removed"].Expires.IsZero() {
			t.Errorf("want the token's expiry, and none once revoked, in %+v", rows)
		}
	})
}

func TestLXDListShowsTheCopiesThatHoldAKey(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h e2e.LXDHost) {
		wantCopies := func(want ...string) {
			t.Helper()
			if row := listedMachines(t, h)["web"]; !slices.Equal(row.Copies, want) {
				t.Fatalf("want the copies %v in %+v", want, row)
			}
		}
		web := h.Named(t, "web", "sibling")[0]
		h.MintInto(t, web)
		h.Admin(t, "copy", "web", "too-early")
		wantCopies()
		awaitNextSecond(t)
		bootInstance(t, web)
		h.Admin(t, "copy", "web", "twin")
		h.Admin(t, "copy", "twin", "grandchild")
		backup := filepath.Join(lab.Dir(t), "web.tar")
		h.Admin(t, "export", "web", backup, "--compression=none")
		h.Admin(t, "import", backup, "zrestored")
		wantCopies("grandchild", "twin", "zrestored")

		h.RunMint(t, "--instance", "twin").Expect(t, 0)
		h.Redeem(t, e2e.NewPair(t), lab.ParseToken(t, h.Admin(t, "config", "get", "twin", e2e.TokenKey)))
		h.Admin(t, "delete", "web", "zrestored")
		wantCopies("grandchild")
		h.Revoke(t, "web")
		wantCopies()
	})
}

// The tokens are listed before the mint, and the records after it.
func TestLXDListThatAMintOvertakes(t *testing.T) {
	onOneOwnHost(t, lab.Incus, func(t *testing.T, h e2e.LXDHost) {
		h.Printed(t, "--name", "first")
		listed, release := make(chan struct{}, 2), make(chan struct{})
		slow := h.Through(t, func(r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "/certificates") {
				listed <- struct{}{}
			} else if onRecord(http.MethodGet)(r) {
				<-release
			}
		})
		go func() {
			defer close(release)
			<-listed
			h.Printed(t, "--name", "web")
		}()
		if rows := listedMachines(t, slow); rows["web"].State != operator.Pending {
			t.Errorf("got %+v", rows)
		}
	})
}
