package operator

import (
	"context"
	"log/slog"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// Advice is what an operator of one kind of server is told when a request fails for good.
type Advice struct {
	// Prefix opens the variables of that server's CLI.
	Prefix string
	// Denied picks out a lack of rights, for which Rights is the next step.
	Denied func(error) bool
	Rights string
}

// Patiently waits out an election or a busy server, so request must be safe to repeat.
func Patiently(ctx context.Context, log *slog.Logger, advice Advice, request func() error) error {
	err := retry.Do(ctx, log, request)
	switch {
	case err == nil:
	case fault.Is(err, fault.Unproven):
		return fault.Of(err).Next("set %[1]s_CACERT to the servers' CA, and %[1]s_TLS_SERVER_NAME if their certificate has another name", advice.Prefix)
	case advice.Denied(err):
		return fault.Of(err).Next("%s", advice.Rights)
	case fault.Is(err, fault.Refused) && fault.Of(err).Hint == "":
		return fault.Of(err).Next("correct what the server objects to, then run again")
	}
	return err
}
