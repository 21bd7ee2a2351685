package provider

import (
	"context"
	"log/slog"
	"strings"
	"sync"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-log/tflog"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

func explain(err error) string {
	text := inAttributes(err.Error())
	if hint := fault.Of(err).Hint; hint != "" {
		text += "\n\nNext: " + inAttributes(hint)
	}
	return text
}

// inAttributes rewords a message that names the CLI's flags. A command in backquotes stays as it is.
func inAttributes(message string) string {
	attributes := strings.NewReplacer(
		"pipe it to `--secret-file -`", "give it to secret_wo",
		"see `tokenjoin bootstrap --help`", "set one of them",
	)
	parts := strings.Split(attributes.Replace(secret.Scrub(message)), "`")
	attributes = strings.NewReplacer(
		"--address", "addresses", "--age-file", "age_file", "--age-identity", "age_identity_file", "--age-recipient", "age_recipients",
		"--auto-encrypt", "auto_encrypt", "--ca-file", "ca_file", "--datacenter", "datacenter", "--gossip-key-file", "gossip_key_file",
		"--instance", "instance", "--join", "retry_join", "--key", "key", "--name", "name", "--node", "node", "--project", "project",
		"--remote", "remote", "--restricted", "restricted", "--secret-file", "secret_file", "--signing-key", "signing_key_file",
		"--timeout", "timeout", "--ttl", "ttl", "--vault-path", "vault_path",
	)
	for i := 0; i < len(parts); i += 2 {
		parts[i] = attributes.Replace(parts[i])
	}
	return strings.Join(parts, "`")
}

// messages is a [slog.Handler] that shows warnings to the user, and leaves progress to TF_LOG.
type messages struct {
	// ctx carries the plugin's logger, which the operator's code does not pass on.
	ctx   context.Context
	mu    sync.Mutex
	diags *diag.Diagnostics
}

func (*messages) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (m *messages) WithAttrs([]slog.Attr) slog.Handler             { return m }
func (m *messages) WithGroup(string) slog.Handler                  { return m }

func (m *messages) Handle(_ context.Context, r slog.Record) error {
	text := inAttributes(r.Message)
	if r.Level < slog.LevelWarn {
		tflog.Info(m.ctx, text)
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.diags.AddWarning(text, "")
	return nil
}
