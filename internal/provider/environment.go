package provider

import (
	"errors"
	"os"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/types"
)

// environment is the process's variables, with attributes laid over them.
type environment struct {
	values map[string]string
	files  []string
}

func (e *environment) get(name string) string {
	if value, ok := e.values[name]; ok {
		return value
	}
	return os.Getenv(name)
}

func (e *environment) overlay(block servers) error {
	for kind, settings := range serverSettings() {
		given := block[kind].Attributes()
		for _, s := range settings {
			text, ok := given[s.name].(types.String)
			if !ok || text.IsNull() {
				continue
			}
			value := text.ValueString()
			if s.inline && strings.TrimSpace(value) != "" {
				var err error
				if value, err = e.file(value); err != nil {
					return err
				}
			}
			e.values[s.variable], e.values[s.hides] = value, ""
		}
	}
	return nil
}

// file gives a path to content that is no secret.
func (e *environment) file(content string) (string, error) {
	f, err := os.CreateTemp("", "tokenjoin-ca_pem-")
	if err != nil {
		return "", err
	}
	e.files = append(e.files, f.Name())
	_, err = f.WriteString(content)
	return f.Name(), errors.Join(err, f.Close())
}

func (e *environment) close() {
	for _, name := range e.files {
		_ = os.Remove(name)
	}
}
