package bootstrap_test

import (
	"errors"
	"path/filepath"
	"testing"

	"filippo.io/age"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator/bootstrap"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// ageFile is a file that two people must be able to read.
type ageFile struct {
	path       string
	own, other *age.X25519Identity
}

func newAgeFile(t *testing.T) ageFile {
	t.Helper()
	first, err := age.GenerateX25519Identity()
	second, also := age.GenerateX25519Identity()
	if err := errors.Join(err, also); err != nil {
		t.Fatal(err)
	}
	return ageFile{filepath.Join(t.TempDir(), "token"), first, second}
}

func (a ageFile) sealed() *bootstrap.File {
	both := []age.Recipient{a.own.Recipient(), a.other.Recipient()}
	return &bootstrap.File{FS: disk.New(disk.Linux{}), Path: a.path, Recipients: both}
}

func (a ageFile) as(identity *age.X25519Identity) *bootstrap.File {
	f := a.sealed()
	f.Recipients, f.Identities = []age.Recipient{identity.Recipient()}, []age.Identity{identity}
	return f
}

func load(t *testing.T, f *bootstrap.File) bootstrap.Held {
	t.Helper()
	held, err := f.Load(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return held
}

func TestSealedRunIsFinishedWithItsRecipients(t *testing.T) {
	eachFlavor(t, func(t *testing.T, f flavor) {
		wantLosses(t, f, atEachPoint(t, kill, func(t *testing.T, hook func(string) error) bool {
			c, file := newCluster(f), newAgeFile(t)
			_, _ = process{c, file.sealed(), hook}.run(t.Context(), none)
			_, err := (process{cluster: c, Store: file.sealed()}).run(t.Context(), none)
			if err != nil && !fault.Is(err, fault.Pending) {
				t.Fatal(err)
			}
			return finish(t, c, file.as(file.own)) || finish(t, c, file.as(file.other))
		}), "after bootstrap", "before update")
	})
}

func TestSealedSecretOutlastsALostAnswer(t *testing.T) {
	f := flavor{takesSecret: true}
	lose := func() error { return fault.New(fault.Unreachable, "timeout") }
	wantLosses(t, f, atEachPoint(t, lose, func(t *testing.T, hook func(string) error) bool {
		c, file := newCluster(f), newAgeFile(t)
		if _, err := (process{c, file.sealed(), hook}).run(t.Context(), none); err != nil && c.done {
			t.Fatal(err)
		}
		return finish(t, c, file.as(file.other))
	}))
}

func TestReplacementKeepsTheOldSecretAndItsRecipients(t *testing.T) {
	c, file, old := newCluster(flavor{}), newAgeFile(t), secret.NewUUID()
	if err := file.sealed().Update(t.Context(), func(h *bootstrap.Held) { h.Secret = old }); err != nil {
		t.Fatal(err)
	}
	_, err := process{cluster: c, Store: file.as(file.own)}.run(t.Context(), none)
	held := load(t, file.as(file.own))
	if !fault.Is(err, fault.Pending) || !held.Secret.Equal(old) || len(held.Spares) != 1 {
		t.Fatalf("want a refusal to drop a recipient, with the answer kept; got %v and %d spares",
			err, len(held.Spares))
	}

	both := file.as(file.own)
	both.Recipients = file.sealed().Recipients
	if finish(t, c, both) || finish(t, c, file.as(file.other)) {
		t.Fatal("the token was lost")
	}
	aside, _ := filepath.Glob(file.path + ".replaced-*")
	if len(aside) != 1 {
		t.Fatalf("want one file set aside, got %v", aside)
	}
	if file.path = aside[0]; !load(t, file.as(file.other)).Secret.Equal(old) {
		t.Error("that is not the old secret")
	}
}
