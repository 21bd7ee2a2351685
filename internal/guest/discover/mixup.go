package discover

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// Errors that callers and tests tell apart.
var (
	// ErrMisnamed means that a token came under another name than the settings that seem meant for it.
	ErrMisnamed = errors.New("the token and the config name different joins")
	// ErrSameToken means that two joins were offered one token. The server would refuse the second as if a thief
	// had been first.
	ErrSameToken = errors.New("one token for two joins")
)

// CheckToken refuses a fresh token that is plainly meant for another join, and warns of what else looks amiss.
// records is the journal as it is now.
func (j *Join) CheckToken(ctx context.Context, records *journal.Snapshot) (warnings []string, err error) {
	inv := j.Inventory
	for _, ignored := range inv.Ignored {
		warnings = append(warnings, "ignored "+ignored)
	}
	if j.Fresh == nil {
		return warnings, nil
	}
	offer := j.offer(j.Fresh.Digest())
	if err := j.checkRecipient(offer); err != nil {
		return warnings, err
	}
	if other := j.rival(ctx, offer, records); other != "" {
		return warnings,
			fault.New(fault.Usage, "%w: the token in %s is also that of the join %q", ErrSameToken, offer.Place, other).
				Next("a token works once: mint another for %q, or remove that join", j.Name)
	}
	if j.Configured || j.Record.Holds() {
		return warnings, nil
	}
	for _, other := range inv.All(ctx) {
		if !other.lacksToken(offer.Digest) {
			continue
		}
		cause := fmt.Errorf("%w: the %s token is for %q, which has no config, and %q has no token",
			ErrMisnamed, j.Fresh.Kind, j.Name, other.Name)
		cure := inv.cure(other.Name, j.Name, offer.Place)
		// With --token-file, the user has said which join the token is for.
		if other.config.Target == j.Fresh.Kind && j.flags.Token == nil {
			return warnings, fault.New(fault.Usage, "%w", cause).
				Next("%s. If they are two joins, add `%s: {}` under `joins`. The token is unspent", cure, j.Name)
		}
		warnings = append(warnings, fmt.Sprintf("%v; if they are one join, %s", cause, cure))
	}
	return warnings, nil
}

// rival names another join that has sent the token, or that is ahead in this run and about to send it.
func (j *Join) rival(ctx context.Context, offer Offer, records *journal.Snapshot) string {
	if !offer.Token.SingleUse() || slices.Contains(j.Record.Sent(), offer.Digest) {
		return ""
	}
	for _, name := range records.Names {
		if slices.Contains(records.Record(name).Sent(), offer.Digest) {
			return name
		}
	}
	for _, other := range j.Inventory.All(ctx) {
		if other.Name == j.Name {
			break
		} else if other.Fresh.Digest() == offer.Digest && slices.Contains(j.Inventory.Names, other.Name) {
			return other.Name
		}
	}
	return ""
}

// lacksToken reports whether a configured join cannot be made until somebody gives it a token, other than the one
// with the given digest.
func (j *Join) lacksToken(digest string) bool {
	unreadable := j.TokenErr != nil && !j.Misconfigured
	if !j.Configured || j.Record.Holds() || unreadable || j.Fresh != nil && j.Fresh.Digest() != digest {
		return false
	}
	_, plan := j.Login()
	return !plan.Tokenless || plan.SharesKey
}

// cure says how to give a configured join the token that was offered to another name.
func (inv *Inventory) cure(configured, offered string, place config.Place) string {
	cure := fmt.Sprintf("rename %q to %q in the config", configured, offered)
	if s, err := inv.Sources.Find(place.Source); err == nil && s.CheckKey(place.Key) == nil {
		cure += fmt.Sprintf(", or give it `source: {%s: %q}`", place.Source, place.Key)
	}
	return cure
}

// strayToken returns an unspent token that was offered to a join with no config, while this one has config.
func (j *Join) strayToken() (Offer, bool) {
	inv := j.Inventory
	for _, o := range inv.offers {
		if _, configured := inv.Config.Find(o.Join); configured || !j.Configured || o.Token == nil {
			continue
		}
		if record := inv.Records.Record(o.Join); !record.Holds() && !record.Done(o.Digest) {
			return o, true
		}
	}
	return Offer{}, false
}
