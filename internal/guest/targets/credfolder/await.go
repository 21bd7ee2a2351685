package credfolder

import (
	"context"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// agentPatience is how long one attempt watches an agent.
const agentPatience = 5 * time.Second

// AwaitAgent polls until an agent has saved what its token got it. If it has not in time, the error is that of
// diagnose, which looks for a cause that the agent would only log.
func AwaitAgent(ctx context.Context, every time.Duration, saved func() (bool, error), diagnose func() error) (bool, error) {
	watch, cancel := context.WithTimeout(ctx, agentPatience)
	defer cancel()
	for again := true; again; again = retry.Sleep(watch, every) {
		if done, err := saved(); done || err != nil {
			return done, err
		}
	}
	if err := diagnose(); err != nil && ctx.Err() == nil {
		return false, err
	}
	return false, nil
}
