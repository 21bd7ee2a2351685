package discover

import (
	"cmp"
	"context"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

// Join is one join as it stands: its record, its settings and its tokens.
type Join struct {
	Inventory *Inventory
	Name      string
	Record    *journal.Record
	// Configured is set when the config names it.
	Configured bool
	// Misconfigured is set when a mistake in the config may concern it. It then keeps the settings in its record, and
	// has a TokenErr.
	Misconfigured bool

	// Fresh is the token to spend, if there is one, and TokenErr is why there is none.
	Fresh    *target.Token
	TokenErr error
	// MoreTokens is set when another token waits behind Fresh.
	MoreTokens bool
	// Offers is every copy of every token, spent ones too.
	Offers []Offer
	// Unreadable are the places in the record that could not be looked at.
	Unreadable map[config.Place]bool

	config config.Join
	// flags is the request, or nothing if the command is not about this join.
	flags Request
}

// Join looks up one join.
func (inv *Inventory) Join(ctx context.Context, name string, record *journal.Record) *Join {
	j := inv.join(name, record)
	j.FindTokens(ctx)
	return j
}

func (inv *Inventory) join(name string, record *journal.Record) *Join {
	j := &Join{Inventory: inv, Name: name, Record: record, Misconfigured: inv.misconfigured(name)}
	if j.config, j.Configured = inv.Config.Find(name); slices.Contains(inv.Names, name) {
		j.flags = inv.Request
	}
	return j
}

// Settings returns the join's settings, before it is known which type of credential they are for.
func (j *Join) Settings() config.Join { return j.settings(j.Record.Latest()) }

// settings lets what the last run was told hold for a run that is told nothing, so that a bare `tokenjoin` finishes
// any interrupted command.
func (j *Join) settings(last *journal.Entry) config.Join {
	inv, settings := j.Inventory, j.config
	if last != nil {
		if !j.Configured || j.Misconfigured || inv.Partial || inv.unheard && last.Settings.Remote.Shaped {
			settings = last.Settings
		} else if settings.Out == "" {
			settings.Out = last.Settings.Out
		}
	}
	if settings.Remote.Joins = inv.remoteJoins; inv.unheard {
		settings.Remote = remoteOf(j.Record)
	}
	settings.Out = cmp.Or(j.flags.Out, settings.Out)
	others := slices.DeleteFunc(slices.Clone(settings.Addresses), func(address string) bool {
		return slices.Contains(j.flags.Addresses, address)
	})
	settings.Addresses = slices.Concat(j.flags.Addresses, others)
	return settings
}

// Type is the type of credential that the join is about now. Its kind is empty while nothing tells.
func (j *Join) Type() journal.Type {
	last := j.Record.Latest()
	switch {
	case j.Fresh != nil && (last == nil || !slices.Contains(j.Record.Refused, j.Fresh.Digest())):
		return j.Fresh.Type()
	case last != nil:
		return last.Type
	}
	return journal.Type{Kind: j.config.Target}
}

// SettingsFor returns the settings for one type of credential. A join that holds several gives its config to the one
// that the config has a section for, or else to the newest. The others keep the settings that they had.
func (j *Join) SettingsFor(t journal.Type) config.Join {
	last, now, section := j.Record.LatestOf(t), j.Type(), j.config.Target
	if last == nil || section == "" && t == now || section == t.Kind && (t == now || now.Kind != section) {
		return j.settings(last)
	}
	return last.Settings
}

// Login returns the type of credential that the join can get with no token, if there is one.
func (j *Join) Login() (journal.Type, target.Plan) {
	settings := j.Settings()
	for _, t := range j.Inventory.Targets {
		if settings.Target == "" || settings.Target == t.Kind() {
			if plan := t.Plan(settings); plan.Tokenless {
				return journal.Type{Kind: t.Kind()}, plan
			}
		}
	}
	return journal.Type{}, target.Plan{}
}

// Origin tells whether an entry was made by this machine.
func (j *Join) Origin(e *journal.Entry) machine.Match { return j.Inventory.Machine.Compare(e.Machine) }

// Cloned reports whether an entry was made, or may have been made, by a machine of which this one is a copy.
func (j *Join) Cloned(e *journal.Entry) bool { return j.Origin(e) != machine.Same }

// Job tells a target what the journal knows, apart from e's own grant. records has the other joins' entries.
func (j *Join) Job(e *journal.Entry, records *journal.Snapshot) (job target.Job, err error) {
	job = target.Job{Settings: j.SettingsFor(e.Type), Entry: e, Token: j.Token(e.Token), Claim: e.Claim}
	job.Directions, job.Successor = j.directions(e), j.successor(e)
	job.Log = j.Inventory.Log.With("join", j.Name)
	note := func(name string, record *journal.Record) {
		for _, other := range slices.Concat(record.Active, record.Pending) {
			if other.Kind != e.Kind || other.Renews && other.Grant == nil {
				continue
			}
			o := target.Other{Join: name, Claim: other.Claim, Grant: other.Grant, Cloned: j.Cloned(other)}
			if job.Others = append(job.Others, o); other != e && other == j.Record.ActiveOf(e.Type) {
				job.Current = &o
			}
		}
	}
	note(j.Name, j.Record)
	for _, name := range records.Names {
		if name != j.Name {
			note(name, records.Record(name))
		}
	}
	// A damaged record is its own join's problem. A disk that fails is not: a key that is cloned or shared would
	// pass for this join's own.
	return job, records.DiskError()
}
