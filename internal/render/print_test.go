package render_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/render"
)

func fieldsOfEachKind() map[string]any {
	return map[string]any{
		"object": map[string]any{"a": []any{json.Number("1"), nil}}, "list": []any{"a", "b"}, "null": nil, "yes": true,
		"big": json.Number("12345678901234567890123"), "half": json.Number("0.5"), "float": 1e6, "text": "é%!c4nary",
	}
}

func TestValuesThatAreNotTextAreWrittenAsJSON(t *testing.T) {
	for template, want := range map[string]string{
		`{{.object}} {{.list}} {{.null}} {{.yes}}`:                 `{"a":[1,null]} ["a","b"] null true`,
		`{{.big}} {{.float}} {{.object.a}} {{index .object.a 1}}`:  `12345678901234567890123 1000000 [1,null] null`,
		`{{range .object}}{{.}}{{range .}} {{.}}{{end}}{{end}}`:    `[1,null] 1 null`,
		`{{if .null}}a{{else}}{{with .list}}{{.}}{{end}}{{end}}`:   `["a","b"]`,
		`{{define "x"}}{{.}}{{end}}{{template "x" .list}}`:         `["a","b"]`,
		`{{$l := .list}}{{len $l}} {{slice $l 1}} {{or .null $l}}`: `2 ["b"] ["a","b"]`,
		`{{print .list}} {{println .null}}{{urlquery .object.a}}`:  "[\"a\",\"b\"] null\n%5B1%2Cnull%5D",
		`{{html .null}} {{js .object.a}}`:                          `null [1,null]`,
		`{{printf "%s %v %q %t" .list .object .null .yes}}`:        `["a","b"] {"a":[1,null]} "null" true`,
		`{{printf "%d %.2f %d %*d" .big .half .float 3 7}}`:        `12345678901234567890123 0.50 1000000   7`,
		`{{printf "%s 5%%!" .text}}`:                               `é%!c4nary 5%!`,
	} {
		if got, err := (render.File{Template: template}).Text(fieldsOfEachKind()); err != nil || got != want {
			t.Errorf("%s gave %q, %v; want %q", template, got, err, want)
		}
	}
}

func TestValuesThatWouldBeGarbledAreRefused(t *testing.T) {
	cut := map[string]string{"A": "{{slice .text 1}}"}
	files := []render.File{{Format: render.JSON, Values: cut}, {Format: render.Env, Values: cut}}
	for _, template := range []string{
		`{{printf "%d" .text}}`, `{{printf "%d" .half}}`, `{{printf "%d" .list}}`, `{{printf "%s %s" .text}}`,
		`{{printf "a" .text}}`, `{{.null.a}}`, `{{$n := .null}}{{$n.a}}`, `{{.list.a}}`,
		`{{slice .text 1 | json}}`, `{{slice .text 1 | yaml}}`, `{{slice .text 1 | hcl}}`,
	} {
		files = append(files, render.File{Template: template})
	}
	for _, file := range files {
		if got, err := file.Text(fieldsOfEachKind()); err == nil || strings.Contains(err.Error(), "c4nary") {
			t.Errorf("%+v gave %q, %v", file, got, err)
		}
	}
}
