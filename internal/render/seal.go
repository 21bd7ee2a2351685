package render

import (
	"cmp"
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

const encrypter = "systemd-creds"

// Check finds what this machine lacks for the file.
func (f File) Check() error {
	if f.Format != Credential {
		return nil
	}
	if _, err := exec.LookPath(encrypter); err != nil {
		return fault.New(fault.Usage, "%s is to be an encrypted credential: %w", f.Path, err).
			Next("install systemd 250 or newer, or choose another format")
	}
	return nil
}

// Seal turns the file's text into what goes on disk.
func (f File) Seal(ctx context.Context, text string) ([]byte, error) {
	if f.Format != Credential {
		return []byte(text), nil
	}
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, encrypter, "encrypt", "--name="+cmp.Or(f.Name, filepath.Base(f.Path)), "-", "-")
	cmd.Env, cmd.Stdin, cmd.Stderr, cmd.WaitDelay = []string{}, strings.NewReader(text), &complaint, time.Second
	sealed, err := cmd.Output()
	if err != nil {
		return nil, errors.New(encrypter + ": " + cmp.Or(strings.TrimSpace(complaint.String()), err.Error()))
	}
	return sealed, nil
}
