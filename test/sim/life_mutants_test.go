package sim

import (
	"context"
	"encoding/json"
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

// trusting takes any grant for one that works.
type trusting struct{ target.Credential }

func (trusting) Complete(context.Context) (bool, error) { return false, nil }

// silent never tells the server that it is done with a credential.
type silent struct{ target.Credential }

func (silent) Revoke(context.Context) ([]journal.ManualStep, error) { return nil, nil }

// unasking takes any credential for one that still works.
type unasking struct{ target.Credential }

func (unasking) Verify(context.Context) error { return nil }

// untidy removes no file.
type untidy struct{ target.Credential }

func (untidy) Remove(func(string) bool) ([]string, error) { return nil, nil }

// unclaimed saves nothing that could prove a win.
type unclaimed struct{ target.Exchange }

func (unclaimed) Claim() (json.RawMessage, error) { return nil, nil }

// indiscreet notes the token in its grant.
type indiscreet struct {
	target.Exchange
	token *target.Token
}

func (x indiscreet) Redeem(ctx context.Context) (*journal.Grant, error) {
	grant, err := x.Exchange.Redeem(ctx)
	if grant != nil {
		grant.Notes = []string{x.token.Text.Reveal()}
	}
	return grant, err
}

// anonymous is a machine that cannot see its id, and so cannot tell that it is a copy.
type anonymous struct{ *kernel }

func (k anonymous) Stat(dir int, name string) (disk.Info, error) {
	if name == "machine-id" {
		return disk.Info{}, unix.ENOENT
	}
	return k.kernel.Stat(dir, name)
}

func exchanging(wrap func(target.Exchange, target.Job) target.Exchange) mutation {
	return beginning(func(ctx context.Context, t target.Target, job target.Job) (target.Exchange, error) {
		x, err := t.Begin(ctx, job)
		return wrap(x, job), err
	})
}

func TestEachInvariantOfALifeCanFail(t *testing.T) {
	trust := mutation{credential: func(c target.Credential) target.Credential { return trusting{c} }}
	silence := mutation{credential: func(c target.Credential) target.Credential { return silent{c} }}
	litter := mutation{credential: func(c target.Credential) target.Credential { return untidy{c} }}
	for name, c := range map[string]struct {
		mutation
		want error
	}{
		"a useless grant replaces a working one": {trust, errDowngraded},
		"a useless grant is called a success":    {trust, errUntrue},
		"nothing is revoked":                     {silence, errForgotten},
		"a moved credential is not removed":      {litter, errLingers},
		"leave removes nothing":                  {litter, errSecretLeft},
		"the timer asks no server": {
			mutation{credential: func(c target.Credential) target.Credential { return unasking{c} }}, errUnnoticed,
		},
		"no claim is saved": {
			exchanging(func(x target.Exchange, _ target.Job) target.Exchange { return unclaimed{x} }), errForgotten,
		},
		"the grant holds the token": {
			exchanging(func(x target.Exchange, job target.Job) target.Exchange { return indiscreet{x, job.Token} }),
			errTokenKept,
		},
		"a copy passes for the original": {
			mutation{kernel: func(k *kernel) disk.Kernel { return anonymous{k} }}, errTrespass,
		},
	} {
		s := schedule{scenario: scenarioNamed("claim-life"), chaos: lifeLength}
		for ; !errors.Is(play(t, s, c.mutation).violation, c.want); s.seed++ {
			if s.seed == 500 {
				t.Fatalf("%s: no life showed %q", name, c.want)
			}
		}
		t.Logf("%s: life %d shows %q", name, s.seed, c.want)
	}
}
