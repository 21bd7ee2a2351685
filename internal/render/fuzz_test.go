package render_test

import (
	"encoding/base64"
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/tokenjoin/tokenjoin/internal/render"
)

func FuzzTemplate(f *testing.F) {
	const canary = "c4nary-of-the-result"
	result := map[string]any{"token": canary, "list": []any{canary, 1.5, nil},
		"secrets": map[string]any{"app": map[string]any{"key": canary}}}
	for _, seed := range []string{
		`{{.token | shell}} {{json .secrets}} {{index .list 0 | base64}} {{hcl .list}} {{yaml .token}}`, `{{.typo}}`,
		`{{range .token}}{{end}}`,
		`{{index .secrets .token}}`, `{{call .token}}`, `{{slice .token .token}}`, `{{eq .list .secrets}}`,
		`{{template "x" .}}`,
		`{{with $x := .secrets.app}}{{if lt $x.key 1}}{{printf "%d" $x}}{{end}}{{end}}`,
	} {
		f.Add(seed)
	}
	longLoop := regexp.MustCompile(`(?s)range.*\d\w\w`)
	f.Fuzz(func(t *testing.T, template string) {
		file := render.File{Path: "/file", Template: template}
		if file.Validate() != nil || longLoop.MatchString(template) {
			return
		}
		text, err := file.Text(result)
		if err != nil && (text != "" || strings.Contains(err.Error(), canary)) || len(text) > 4<<20 {
			t.Fatalf("%d bytes, with the error %v", len(text), err)
		}
		// A file is written again whenever its text differs.
		if again, _ := file.Text(result); again != text && !strings.Contains(template, "%") {
			t.Fatalf("first %q, then %q", text, again)
		}
	})
}

func FuzzFormats(f *testing.F) {
	f.Add("key", "a\"b\n: {{.x}} <é>")
	f.Add("null", "")
	f.Fuzz(func(t *testing.T, key, value string) {
		key, value = string([]rune(key)), string([]rune(value))
		for _, format := range []string{render.JSON, render.Kubernetes} {
			file := render.File{Path: "/file", Format: format, Name: "name",
				Values: map[string]string{key: "{{.value}}"}}
			if file.Validate() != nil {
				continue
			}
			text, err := file.Text(map[string]any{"value": value})
			if err != nil {
				t.Fatal(err)
			}
			var read struct{ Data map[string]string }
			want := value
			if format == render.JSON {
				err = json.Unmarshal([]byte(text), &read.Data)
			} else {
				want, err = base64.StdEncoding.EncodeToString([]byte(value)), yaml.Unmarshal([]byte(text), &read)
			}
			if got, ok := read.Data[key]; err != nil || !ok || got != want || len(read.Data) != 1 {
				t.Fatalf("%s is read as %q (%v)", text, read.Data, err)
			}
		}
	})
}
