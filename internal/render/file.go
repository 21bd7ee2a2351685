// Package render turns the result of a join into files of the user's design.
package render

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// The formats.
const (
	Raw        = "raw"
	JSON       = "json"
	Env        = "env"
	Kubernetes = "kubernetes-secret"
	Credential = "systemd-credential"
)

// File is one item of a join's `files:`. The journal stores it, so its JSON form is part of the state format.
type File struct {
	Path   string `json:"path"             yaml:"path"`
	Mode   string `json:"mode,omitempty"   yaml:"mode"`
	Owner  string `json:"owner,omitempty"  yaml:"owner"`
	Format string `json:"format,omitempty" yaml:"format"`
	// Template is the content of the formats that hold one value, and Values that of those that hold several.
	Template  string            `json:"template,omitempty"  yaml:"template"`
	Values    map[string]string `json:"values,omitempty"    yaml:"values"`
	Name      string            `json:"name,omitempty"      yaml:"name"`
	Namespace string            `json:"namespace,omitempty" yaml:"namespace"`
}

// Permissions returns the mode of a valid file.
func (f File) Permissions() uint32 {
	mode, _ := ParseMode(f.Mode)
	return mode
}

// ParseMode reads octal with or without its leading zero, as chmod does. A mode that gives the group or others
// more than the owner comes with an error: it is what a tool leaves when it turns 0640 into the number 416.
func ParseMode(text string) (uint32, error) {
	mode, err := strconv.ParseUint(strings.TrimPrefix(cmp.Or(text, "600"), "0o"), 8, 9)
	if err != nil {
		err = errors.New(`mode must be octal, such as "0640"`)
	} else if (mode>>3|mode)&^(mode>>6)&0o7 != 0 {
		err = errors.New(`mode gives the group or others more than the owner; write it in quotes, such as "0640"`)
	}
	return uint32(mode), err
}

// Validate finds every mistake that shows without the result. It does not quote a template.
func (f File) Validate() error {
	if !filepath.IsAbs(f.Path) || filepath.Clean(f.Path) != f.Path || strings.ContainsAny(f.Path, "\x00\n") {
		return errors.New("path must be an absolute path, with no '.', '..' or spare '/' in it")
	}
	if _, err := ParseMode(f.Mode); err != nil {
		return err
	}
	if err := f.validateFormat(); err != nil {
		return err
	}
	for _, key := range append(slices.Sorted(maps.Keys(f.Values)), "") {
		if _, err := f.parse(key); err != nil {
			return err
		}
	}
	return nil
}

func (f File) validateFormat() error {
	switch format := cmp.Or(f.Format, Raw); {
	case !slices.Contains([]string{Raw, JSON, Env, Kubernetes, Credential}, format):
		return fmt.Errorf("format must be %s, %s, %s, %s or %s", Raw, JSON, Env, Kubernetes, Credential)
	case format == Raw || format == Credential:
		if f.Template == "" || len(f.Values) > 0 {
			return fmt.Errorf("the format %s takes a template, and no values", format)
		}
	case f.Template != "" || len(f.Values) == 0 && format != JSON:
		return fmt.Errorf("the format %s takes values, and no template", format)
	case format == Kubernetes && (!only(f.Name, "-.") || f.Name != strings.ToLower(f.Name)):
		return errors.New("a Secret needs a name, of lower-case letters, digits, '-' and '.'")
	}
	for key := range f.Values {
		switch {
		case key == "":
			return errors.New("each of the values needs a name")
		case f.Format == Env && (!only(key, "_") || key[0] >= '0' && key[0] <= '9'):
			return errors.New("the name of a variable has letters, digits and '_', and no digit first")
		case f.Format == Kubernetes && (!only(key, "-_.") || len(key) > 253):
			return errors.New("the key of a Secret has up to 253 letters, digits, '-', '_' and '.'")
		}
	}
	return nil
}

// only reports whether text is made of letters, digits and extra, and is not empty.
func only(text, extra string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(extra, r)
	})
}

// Recipe identifies all that the config says of a file.
func (f File) Recipe() string {
	data, _ := json.Marshal(f) // cannot fail for these types
	return Digest(string(data))
}

// Digest identifies a file's text in the journal.
func Digest(text string) string { return secret.New("=" + text).Digest() }
