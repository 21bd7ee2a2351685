package credfolder

import (
	"encoding/json"
	"path/filepath"
	"regexp"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/paste"
)

// Setting is a value from one of the user's own config files.
type Setting struct{ Value, File string }

// Settings reads the top-level text settings of an agent's own files, with which a drop-in must agree. Later
// files win, as they do in the agent.
func (f *Folder) Settings() (map[string]Setting, error) {
	names, err := f.FS.List(f.Dir)
	settings := map[string]Setting{}
	for _, name := range names {
		if ext := filepath.Ext(name); name == DropIn || ext != ".json" && ext != ".hcl" {
			continue
		}
		data, _ := f.FS.Read(f.Path(name), config.MaxSize) // what is wrong with it is for the agent to say
		values := map[string]any{}
		if text := paste.Text(data); json.Unmarshal([]byte(text), &values) != nil {
			values = topLevel(text)
		}
		for key, value := range values {
			if text, ok := value.(string); ok {
				settings[key] = Setting{text, f.Path(name)}
			}
		}
	}
	return settings, err
}

// topLevel finds the `key = "text"` lines of HCL that are in no block and no comment.
func topLevel(hcl string) map[string]any {
	const text = `"(?:[^"\\\n]|\\.)*"`
	lexer := regexp.MustCompile(`(?s:/\*.*?\*/)|(?:#|//).*|"?(\w+)"?\s*=\s*(` + text + `)|` + text + `|[{}]`)
	values, depth := map[string]any{}, 0
	for _, match := range lexer.FindAllStringSubmatch(hcl, -1) {
		var value string
		switch {
		case match[0] == "{":
			depth++
		case match[0] == "}":
			depth--
		case depth == 0 && json.Unmarshal([]byte(match[2]), &value) == nil:
			values[match[1]] = value
		}
	}
	return values
}
