package render

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tokenjoin/tokenjoin/internal/quote"
)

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
		if f.Format != Kubernetes && !utf8.ValidString(values[key]) {
			return "", fmt.Errorf("%s %w", key, errBinary)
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
