package render

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/quote"
)

const encrypter = "systemd-creds"

// Check finds what this machine lacks for the file.
func (f File) Check() error {
	if f.Format != Credential {
		return nil
	}
	if _, err := exec.LookPath(encrypter); err != nil {
		return fault.New(fault.Usage, "%s is to be an encrypted credential: %w", f.Path, err).Next("install systemd 250 or newer, or choose another format")
	}
	return nil
}

// Text renders the file. For the same result it is always the same, and so it is not encrypted yet.
func (f File) Text(result map[string]any) (string, error) {
	if f.Template != "" {
		return f.execute("", result)
	}
	values := map[string]string{}
	for key := range f.Values {
		var err error
		if values[key], err = f.execute(key, result); err != nil {
			return "", err
		}
	}
	switch {
	case f.Format == Env:
		return Environment(values)
	case f.Format == Kubernetes:
		return f.secretManifest(values), nil
	case len(values) == 0:
		return indented(result)
	}
	return indented(values)
}

func indented(v any) (string, error) {
	var out bytes.Buffer
	err := json.Indent(&out, []byte(toJSON(v)), "", "  ")
	return out.String() + "\n", err
}

// Environment returns a file that a shell can source and systemd can load.
func Environment(values map[string]string) (string, error) {
	var out strings.Builder
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if strings.Contains(values[key], "\x00") {
			return "", fmt.Errorf("%s %w", key, errNUL)
		}
		out.WriteString(key + "=" + quote.Env(values[key]) + "\n")
	}
	return out.String(), nil
}

func (f File) secretManifest(values map[string]string) string {
	out := "apiVersion: v1\nkind: Secret\nmetadata:\n  name: " + quote.YAML(f.Name) + "\n"
	if f.Namespace != "" {
		out += "  namespace: " + quote.YAML(f.Namespace) + "\n"
	}
	out += "type: Opaque\ndata:\n"
	for _, key := range slices.Sorted(maps.Keys(values)) {
		out += "  " + quote.YAML(key) + ": " + quote.YAML(base64.StdEncoding.EncodeToString([]byte(values[key]))) + "\n"
	}
	return out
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
