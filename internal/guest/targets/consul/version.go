package consul

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

// hasTLSBlock reports whether the agent is 1.12 or newer. When in doubt the answer is no: newer agents take the
// old keys with a warning, and older ones refuse the new.
func (l link) hasTLSBlock() bool {
	text := l.options.Version
	if text == "" {
		text = installedVersion()
	}
	v, ok := parseVersion(text)
	return ok && (v[0] > 1 || v[0] == 1 && v[1] >= 12)
}

func installedVersion() string {
	path, err := exec.LookPath(kind)
	if err != nil {
		return ""
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, "version")
	cmd.Env, cmd.WaitDelay = []string{"CHECKPOINT_DISABLE=1"}, time.Second
	out, _ := cmd.Output()
	return strings.TrimPrefix(string(out), "Consul ")
}

func parseVersion(text string) (v [2]int, ok bool) {
	_, err := fmt.Sscanf(strings.TrimPrefix(text, "v"), "%d.%d", &v[0], &v[1])
	return v, err == nil
}
