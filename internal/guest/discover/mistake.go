package discover

import (
	"errors"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/userdata"
)

// ErrBadConfig means that a join's settings may be incomplete.
var ErrBadConfig = errors.New("a mistake in the config may concern this join")

// isMistake tells a source that holds a document which cannot be read from one that cannot be searched.
func isMistake(err error) bool {
	return slices.ContainsFunc([]error{
		config.ErrSyntax, config.ErrInvalid, config.ErrLimit, userdata.ErrDamaged, userdata.ErrTwoTokens,
	}, func(kind error) bool { return errors.Is(err, kind) })
}

// load takes the config and its mistakes from config.Load or config.LoadPart.
func (inv *Inventory) load(joins config.Config, err error) {
	inv.Config, inv.Mistakes = joins, config.MistakesIn(err)
}

// misconfigured reports whether a mistake may concern the named join, or may have been meant to give its token to
// another.
func (inv *Inventory) misconfigured(name string) bool {
	return slices.ContainsFunc(inv.Mistakes, func(m config.Mistake) bool {
		return m.Concerns(name) || slices.ContainsFunc(inv.offers, func(o Offer) bool {
			path, _, _ := strings.Cut(o.Place.Key, "#")
			return o.Join == name && (m.Mentions(o.Place.Key) || m.Mentions(path)) &&
				!inv.Records.Record(name).Done(o.Digest)
		})
	})
}

// Failure returns the mistake in the config with which the command is to fail, and the others to warn of.
func (inv *Inventory) Failure() (warnings []string, failure error) {
	if !inv.Request.OwnMistakes || slices.ContainsFunc(inv.Names, inv.misconfigured) {
		failure = inv.Mistakes.Err()
	}
	for _, m := range inv.Mistakes {
		if text := m.Err.Error(); failure == nil || text != failure.Error() {
			warnings = append(warnings, text)
		}
	}
	return warnings, failure
}

// badConfig is why a misconfigured join spends no token.
func (j *Join) badConfig() error {
	outcome := "nothing was spent"
	if j.Record.Granted() {
		outcome = "it keeps the settings that it had, and takes no new token"
	}
	return fault.New(fault.Usage, "%w, so %s", ErrBadConfig, outcome).Next("correct the config, then run again")
}
