package consul

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
	"github.com/tokenjoin/tokenjoin/internal/retry"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// ErrUnregistered means that the agent has been started, and is no working member of the cluster.
var ErrUnregistered = errors.New("the Consul agent has been started, and is not registered")

// settling is how long an agent that has just started gets to register.
const settling = 5 * time.Second

// Registered implements [target.Credential].
func (c *credential) Registered(ctx context.Context) error {
	out, err := c.folder()
	if err != nil || c.member.Node == "" { // the token of a login need not be a node's
		return err
	}
	token := secret.New(c.member.Token)
	if c.member.Mode == modeAutoConfig {
		if _, token, err = out.persisted(); err != nil {
			return err
		}
	}
	patience, cancel := context.WithTimeout(ctx, settling)
	defer cancel()
	for {
		switch why, err := c.absence(ctx, out, token); {
		case err != nil || why == "":
			return err
		case !out.agentStarted():
			return target.ErrNoAgent
		case !retry.Sleep(patience, 250*time.Millisecond):
			return fault.New(fault.Pending, "%w: %s", ErrUnregistered, why).
				Next("see that it runs, and read its log, as with `journalctl -u consul`")
		}
	}
}

// absence says why the catalog does not show this machine's agent as a member, or gives "" if it does.
func (c *credential) absence(ctx context.Context, out *folder, token secret.Value) (string, error) {
	var entry struct {
		Node struct {
			ID              string
			TaggedAddresses map[string]string
		}
	}
	type check struct{ CheckID, Status string }
	var checks []check
	for path, into := range map[string]any{"/v1/catalog/node/": &entry, "/v1/health/node/": &checks} {
		if err := c.api(token).Do(ctx, http.MethodGet, path+url.PathEscape(c.member.Node), nil, into); err != nil {
			return "", err
		}
	}
	id := c.member.NodeID
	if id == "" {
		data, _ := out.FS.Read(filepath.Join(out.dataDir, "node-id"), config.MaxSize) // an agent may keep none
		id = strings.TrimSpace(string(data))
	}
	switch {
	case entry.Node.ID == "":
		return "the servers have not heard of it; it may lack the gossip key, or a way to them", nil
	case id != "" && !strings.EqualFold(id, entry.Node.ID) && out.user.Settings["node_id"].Value == "":
		return fmt.Sprintf("another agent, with the id %.36q, has its name", entry.Node.ID), nil
	case !slices.Contains(checks, check{"serfHealth", "passing"}):
		return "the servers take it for failed", nil
	case len(entry.Node.TaggedAddresses) == 0: // the leader enters a member that gossips, and only the agent adds these
		return "it gossips, and its requests do not reach the servers; it may lack a client certificate", nil
	}
	return "", nil
}

// agentStarted reports whether an agent has run since its config was written. An image may hold an earlier one's data.
func (f *folder) agentStarted() bool {
	written, err := os.Stat(f.Path(credfolder.DropIn))
	if err != nil {
		return false
	}
	ran, err := os.Stat(filepath.Join(f.dataDir, "serf", "local.snapshot"))
	return err == nil && !ran.ModTime().Before(written.ModTime())
}
