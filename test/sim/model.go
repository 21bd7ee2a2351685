package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
	"github.com/tokenjoin/tokenjoin/internal/guest/output"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

var (
	errUnknownToken = errors.New("the server does not know the token")
	errDenied       = errors.New("the server lets the credential do nothing")
)

// model is a target that has the shape of a protocol, and none of its detail.
type model struct {
	*world
	process *process
	fs      *disk.FS
	kind    string
	// The shape is in these two. job is set for them.
	exchange   func(modelExchange) target.Exchange
	credential func(modelCredential) target.Credential
	job        target.Job
}

// modelToken ends in a way that keeps one token from being a part of another.
func modelToken(kind string, n int) string { return fmt.Sprintf("%s-token-%d-end", kind, n) }

func (m model) Kind() string               { return m.kind }
func (model) NewOptions() config.Options   { return nil }
func (model) Plan(config.Join) target.Plan { return target.Plan{} }

// Orphans looks only where the config says, as the real targets do.
func (m model) Orphans(joins config.Config) (orphans []target.Orphan, _ error) {
	for _, settings := range joins {
		files := modelFiles(settings.Out, m.kind, nil)
		paths := []string{files[0].Path, disk.Leftover(files[0].Path)}
		if slices.ContainsFunc(paths, func(path string) bool { return !m.fs.Missing(path) }) {
			orphans = append(orphans, target.Orphan{Join: settings.Name, Files: paths, Proof: files[1]})
		}
	}
	return orphans, nil
}

func (m model) Parse(text secret.Value) (*target.Token, error) {
	if !strings.HasPrefix(text.Reveal(), m.kind+"-token-") {
		return nil, target.ErrOtherKind
	}
	return &target.Token{Kind: m.kind, Text: text}, nil
}

func (m model) Begin(_ context.Context, job target.Job) (target.Exchange, error) {
	m.job = job
	files, err := modelCredential{model: m, grant: grantOf(json.RawMessage(`"draft"`))}.Files()
	if err != nil {
		return nil, err
	}
	job.Reserve(files...)
	return m.exchange(modelExchange{m}), nil
}

func (m model) Load(job target.Job, grant *journal.Grant) (target.Credential, error) {
	m.job = job
	return m.credential(modelCredential{model: m, grant: grant}), nil
}

// newCredential never repeats itself, as a random key would not. It is a JSON string that starts with its
// identity's name.
func (w *world) newCredential() json.RawMessage {
	w.serial++
	return fmt.Appendf(nil, `"id%d secret"`, w.serial)
}

func identityOf(credential json.RawMessage) identity {
	name, _, _ := strings.Cut(string(credential[1:]), " ")
	return identity{name: name, proof: name + " secret"}
}

// identify is the identity of a credential that the job's token wins.
func (m model) identify(credential json.RawMessage) identity {
	id := identityOf(credential)
	if id.kind = m.kind; m.job.Token != nil {
		id.token = m.job.Token.Text.Reveal()
	}
	return id
}

func credentialFile(folder, kind string) string { return folder + "/" + kind + ".credential" }

func modelFiles(folder, kind string, credential json.RawMessage) []disk.File {
	return []disk.File{
		{Path: credentialFile(folder, kind), Data: credential, Mode: 0o600},
		{Path: folder + "/" + kind + ".settings", Data: []byte("the same for every identity"), Mode: 0o644},
	}
}

func grantOf(credential json.RawMessage) *journal.Grant {
	return &journal.Grant{Data: credential, Details: map[string]string{"certificate": identityOf(credential).name}}
}

// call makes a request whose reply is yes or no.
func (m model) call(ctx context.Context, name string, r request[bool]) (bool, error) {
	if ctx.Err() == nil {
		if yes, heard := exchange(&m.network, m.process, name, r); heard {
			return yes, nil
		}
		// The engine lets go of its lock while a server takes more than a second. The seed picks a side of that.
		time.Sleep(time.Second/2 + time.Duration(m.seed&2)*time.Second)
	}
	return false, fault.New(fault.Unreachable, "no reply to %s", name)
}

// insist makes a request to which no is a refusal.
func (m model) insist(ctx context.Context, name string, refusal error, r request[bool]) error {
	yes, err := m.call(ctx, name, r)
	if err == nil && !yes {
		return fault.New(fault.Refused, "%w", refusal)
	}
	return err
}

func (m model) works(credential json.RawMessage) request[bool] {
	return atOnce(func() bool { return m.live(identityOf(credential).name) != nil })
}

// modelExchange is what the shapes' exchanges share.
type modelExchange struct{ model }

func (modelExchange) Claim() (json.RawMessage, error) { return nil, nil }
func (modelExchange) Details() map[string]string      { return nil }
func (modelExchange) Close()                          {}

func (x modelExchange) Credential(grant *journal.Grant) (target.Credential, error) {
	return x.Load(x.job, grant)
}

// modelCredential is what the shapes' credentials share.
type modelCredential struct {
	target.Basic
	model
	grant *journal.Grant
}

func (c modelCredential) ID() string                    { return identityOf(c.grant.Data).name }
func (modelCredential) Values() (map[string]any, error) { return nil, nil }
func (modelCredential) Close()                          {}

func (c modelCredential) Files() ([]disk.File, error) {
	files := modelFiles(c.job.Settings.Out, c.kind, c.grant.Data)
	if c.job.Settings.Owner == "" {
		return files, nil
	}
	account, err := machine.LookupAccount(c.job.Settings.Owner)
	files[0].Owner, files[1].Owner = &account.Owner, &account.Owner
	return files, err
}

// notDue is later than any run ends, so that only a forced renewal or a dead credential brings a renewal.
func notDue() time.Time { return time.Now().Add(loginLife) }

// prove makes a request that only a working credential can. A useless one is refused with denial.
func (c modelCredential) prove(ctx context.Context, request string, denial error) error {
	name := c.ID()
	if id := c.live(name); id == nil {
		denial = target.ErrRevoked
	}
	return c.insist(ctx, request, denial, atOnce(func() bool { return c.known(name).works() }))
}

func (c modelCredential) Finalize(ctx context.Context) error {
	_, err := c.call(ctx, "finalize", atOnce(func() bool { return true }))
	return err
}

func (c modelCredential) Verify(ctx context.Context) error {
	return c.insist(ctx, "verify", target.ErrRevoked, c.works(c.grant.Data))
}

// names lists the credential, and the one that an unfinished renewal of it may have added.
func (c modelCredential) names() []string {
	if c.job.Claim != nil {
		return []string{identityOf(c.job.Claim).name, c.ID()}
	}
	return []string{c.ID()}
}

func (c modelCredential) Revoke(ctx context.Context) ([]journal.ManualStep, error) {
	for _, name := range c.names() {
		c.mustOwn(name, "revokes")
		run := len(c.traces)
		if _, err := c.call(ctx, "revoke", atOnce(func() bool {
			if id := c.live(name); id != nil && len(c.traces) > run {
				id.excused = true
			}
			return c.revoke(name)
		})); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func manualRevocation(name string) string { return "revoke " + name + ";" }

func (c modelCredential) ManualSteps() (steps []journal.ManualStep, _ error) {
	for _, name := range c.names() {
		steps = append(steps, journal.ManualStep{What: "revoke the credential", Command: manualRevocation(name)})
	}
	return steps, nil
}

func (c modelCredential) Remove(inUse func(string) bool) ([]string, error) {
	files, err := c.Files()
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, path := range slices.DeleteFunc(output.Paths(files), inUse) {
		paths = append(paths, disk.Leftover(path), path)
	}
	return c.fs.RemoveAll(paths...)
}
