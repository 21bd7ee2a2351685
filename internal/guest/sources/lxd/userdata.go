package lxd

import (
	"context"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/redact"
	"github.com/tokenjoin/tokenjoin/internal/userdata"
)

func isUserData(key string) bool {
	switch key {
	case "cloud-init.user-data", "cloud-init.vendor-data", "user.user-data", "user.vendor-data":
		return true
	}
	return false
}

// undelivered describes the user-data that has a block, on an instance where no cloud-init has taken it up.
func (s *Source) undelivered(ctx context.Context) (ignored []string) {
	if len(s.userData) == 0 || userdata.CloudInitHasRun() {
		return nil
	}
	for _, key := range s.userData {
		data, _ := s.get(ctx, "/1.0/config/"+key, userdata.MaxSize)
		found, _ := userdata.Read(key, data)
		if len(found.Configs)+len(found.Unrendered)+len(found.Ignored) > 0 {
			ignored = append(ignored, "the instance key "+key+
				": it is read through cloud-init, which has not run here; without cloud-init, use user.tokenjoin.token")
		}
	}
	return ignored
}

// Cached implements [source.Source], for the keys from which cloud-init gets its user-data.
func (s *Source) Cached(ctx context.Context, match func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(s.userData), func(key string) bool {
		data, _ := s.get(ctx, "/1.0/config/"+key, userdata.MaxSize)
		return !redact.Holds(data, match)
	})
}

// keepUserData leaves the key alone even when the host could be asked. It holds more than the token, and a
// change to it makes cloud-init take the instance for a new one.
func (s *Source) keepUserData(ctx context.Context, self source.Instance, e source.Erasure) error {
	data, err := s.get(ctx, "/1.0/config/"+e.Key, userdata.MaxSize)
	if !redact.Holds(data, e.Spent) {
		return err
	}
	return &source.ReadOnlyError{
		Reason: "the host keeps this user-data, in the instance or a profile; a change to it makes cloud-init " +
			"run anew",
		Command: self.Command("", "config", "edit", self.Name),
	}
}
