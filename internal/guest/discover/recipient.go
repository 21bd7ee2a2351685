package discover

import (
	"errors"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// ErrCopiedToken means that this instance got the token by being copied from the one that it was left in.
var ErrCopiedToken = errors.New("was minted for another instance, of which this one is a copy")

// checkRecipient leaves a token to the instance that it was minted for. An instance may have been renamed, or have
// other network devices, so it takes both another name and only other MAC addresses to make a copy.
func (j *Join) checkRecipient(offer Offer) error {
	self, token := j.Inventory.instances[offer.Place.Source], j.Fresh
	shared := func(address string) bool {
		return slices.ContainsFunc(self.Hardware, func(own string) bool { return strings.EqualFold(own, address) })
	}
	if self.Name == "" || self.Name == token.Instance || len(self.Hardware) == 0 || len(token.Hardware) == 0 ||
		slices.ContainsFunc(token.Hardware, shared) || slices.Contains(j.Record.Sent(), offer.Digest) {
		return nil
	}
	return fault.New(fault.Usage, "the token in %s %w: %q", offer.Place, ErrCopiedToken, token.Instance).
		Next("on the host, run `tokenjoin mint lxd --instance %s`. The token is unspent", self.Name)
}
