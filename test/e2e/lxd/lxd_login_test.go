//go:build lab

package lxd_test

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestLXDMintWithAnEncryptedKey(t *testing.T) {
	const passphrase = "open sesame é"
	onEachHost(t, func(t *testing.T, h e2e.LXDHost) {
		far, _ := h.Remotely(t)
		pair := e2e.InstalledPair(t, far.Desk.Out)
		openSSH, err := ssh.MarshalPrivateKeyWithPassphrase(pair.TLS(t).PrivateKey, "", []byte(passphrase))
		lab.Must(t, err)
		plain, _ := pem.Decode([]byte(pair.Key))
		//nolint:staticcheck // It is what `ssh-keygen -p -m PEM` writes.
		legacy, err := x509.EncryptPEMBlock(rand.Reader, plain.Type, plain.Bytes, []byte(passphrase),
			x509.PEMCipherAES128)
		lab.Must(t, err)
		for _, key := range []*pem.Block{openSSH, legacy} {
			lab.WriteFile(t, filepath.Join(far.Desk.Out, "client.key"), string(pem.EncodeToMemory(key)))
			name := lab.UniqueName("client")
			typing := func(keys string) lab.Result {
				return lab.AnswerPrompt(t, far.MintCommand("--remote", "far", "--name", name), "client.key: ", keys)
			}
			e2e.WantFailure(t, far.RunMint(t, "--remote", "far", "--name", name), 1, lxd.ErrNoTerminal.Error())
			e2e.WantFailure(t, typing("wrong\r"), 1, lxd.ErrPassphrase.Error())
			typing("\x03").Expect(t, 1)
			h.WantNothingFor(t, name)

			result := typing(passphrase+"\r").Expect(t, 0)
			h.WantOnlyToken(t, lab.ParseToken(t, result.Stdout))
			if strings.Contains(result.Stderr, "sesame") {
				t.Errorf("the terminal shows the passphrase: %v", result)
			}
		}
	})
}

// LXD 5.0.2 has no OIDC.
func TestIncusOverAnOIDCRemote(t *testing.T) {
	t.Parallel()
	h, issuer := e2e.HostOf(t, lab.StartServer(t, lab.Incus)), lab.StartIssuer(t)
	h.Configure(t, "oidc.issuer", issuer.URL)
	h.Configure(t, "oidc.client.id", issuer.ClientID)
	far := e2e.LXDHost{Server: h.Server, Desk: h.NewRemoteOperator(t)}
	far.Lxc(t, "remote", "add", "far", h.Address, "--auth-type=oidc", "--accept-certificate")
	far.Lxc(t, "remote", "switch", "far")
	file := filepath.Join(far.Desk.Out, "oidctokens", "far.json")
	expire := func() {
		var tokens map[string]any
		lab.Must(t, json.Unmarshal([]byte(lab.ReadFile(t, file)), &tokens))
		tokens["access_token"] = issuer.Token(-time.Hour)
		data, err := json.Marshal(tokens)
		lab.Must(t, err)
		lab.WriteFile(t, file, string(data))
	}
	wantRefreshes := func(want int) {
		t.Helper()
		if got := issuer.Refreshes(); got != want {
			t.Fatalf("the login was refreshed %d times, want %d", got, want)
		}
	}

	instance := h.NewInstance(t)
	h.Redeem(t, e2e.NewPair(t), far.MintInto(t, instance))
	wantEvents(t, far)
	wantRefreshes(0)

	// Concurrent calls spend the refresh token once, and the stock client can go on from what they saved.
	expire()
	o := far.Operator(t)
	var calls sync.WaitGroup
	for range 4 {
		calls.Go(func() {
			if _, _, err := o.Created(t.Context(), lxd.Place{Instance: instance.Name}); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()
	wantRefreshes(1)
	expire()
	far.Lxc(t, "list")
	wantRefreshes(2)

	// An operator that holds outdated tokens takes up those that the stock client has stored since.
	expire()
	o = far.Operator(t)
	far.Lxc(t, "list")
	_, err := o.Look(t.Context(), instance.Name)
	lab.Must(t, err)
	wantRefreshes(3)

	expire()
	issuer.LogOut()
	if _, err := far.Operator(t).Look(t.Context(), instance.Name); !errors.Is(err, lxd.ErrLoggedOut) {
		t.Fatalf("after a logout: %v", err)
	}
	far.Follow(t, far.RunMint(t, "--name", "web").Expect(t, 4))
	h.WantOnlyToken(t, far.Printed(t, "--name", "web"))
	lab.Must(t, os.Remove(file))
	far.Follow(t, far.RunMint(t, "--name", "web").Expect(t, 4))
	far.WantSweep(t, map[string]string{"web": "pending", instance.Name: "joined"})
	e2e.WantKeyGone(t, instance, e2e.TokenKey)
}
