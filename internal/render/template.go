package render

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/template"
	"unicode/utf8"

	"github.com/tokenjoin/tokenjoin/internal/quote"
)

// ErrMissing means that a template names something that the result does not have.
var ErrMissing = errors.New("the result has no field")

// maxOutput stops a template that loops away.
const maxOutput = 4 << 20

var (
	errTooLong = errors.New("the output is over the limit of 4 MiB")
	errBinary  = errors.New("is not UTF-8 text; pass it through base64")
	errNUL     = errors.New("holds a NUL byte, which no variable or argument can")
)

// parse reads the template for one of Values, or with "" the file's own.
func (f File) parse(key string) (*template.Template, error) {
	text := f.Template
	if key != "" {
		text = f.Values[key]
	}
	t, err := template.New(cmp.Or(key, "template")).Option("missingkey=error").Funcs(template.FuncMap{
		"json":     quoting(toJSON),
		"yaml":     quoting(func(v any) string { return quote.YAML(plain(v)) }),
		"hcl":      quoting(func(v any) string { return quote.HCL(plain(v)) }),
		"shell":    shell,
		"base64":   func(v any) string { return base64.StdEncoding.EncodeToString([]byte(plain(v))) },
		"index":    index,
		"printf":   printf,
		"print":    printing(fmt.Sprint),
		"println":  printing(fmt.Sprintln),
		"html":     printing(template.HTMLEscaper),
		"js":       printing(template.JSEscaper),
		"urlquery": printing(template.URLQueryEscaper),
	}).Parse(text)
	if err != nil {
		return nil, err
	}
	for _, defined := range t.Templates() {
		pipeToPrint(defined.Root)
	}
	return t, nil
}

// quoting refuses bytes that a quoted string cannot hold, and would replace with U+FFFD.
func quoting(quote func(any) string) func(any) (string, error) {
	return func(v any) (string, error) {
		if text, ok := v.(string); ok && !utf8.ValidString(text) {
			return "", errBinary
		}
		return quote(v), nil
	}
}

func shell(v any) (string, error) {
	text := plain(v)
	if strings.Contains(text, "\x00") {
		return "", errNUL
	}
	return quote.Shell(text), nil
}

// plain returns a string as it is, and anything else as JSON.
func plain(v any) string {
	if text, ok := v.(string); ok {
		return text
	}
	return toJSON(v)
}

func toJSON(v any) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // the result came from JSON
	return strings.TrimSuffix(out.String(), "\n")
}

// missingError names a field that a template spells out.
type missingError string

func (e missingError) Error() string { return fmt.Sprintf("%v %s", ErrMissing, string(e)) }

func (missingError) Unwrap() error { return ErrMissing }

// index replaces the built-in one, which turns a missing field into "<no value>".
func index(v any, keys ...any) (any, error) {
	for _, key := range keys {
		var found bool
		switch within := v.(type) {
		case map[string]any:
			v, found = within[fmt.Sprint(key)]
		case []any:
			i, ok := key.(int)
			if found = ok && i >= 0 && i < len(within); found {
				v = within[i]
			}
		}
		if !found {
			return nil, missingError("for that index")
		}
	}
	return v, nil
}

type bounded struct{ text []byte }

func (b *bounded) Write(p []byte) (int, error) {
	if b.text = append(b.text, p...); len(b.text) > maxOutput {
		return 0, errTooLong
	}
	return len(p), nil
}

func (f File) execute(key string, result map[string]any) (string, error) {
	t, err := f.parse(key)
	if err != nil {
		return "", err
	}
	var out bounded
	if err := t.Execute(&out, result); err != nil {
		return "", withoutValues(err, result)
	}
	return string(out.text), nil
}

// withoutValues keeps the place of an error, which is the user's own text. The library's account of the cause
// may print the value at fault.
func withoutValues(err error, result map[string]any) error {
	place, cause, _ := strings.Cut(err.Error(), ">: ")
	place += ">"
	field, missing := strings.CutPrefix(cause, "map has no entry for key ")
	for _, ours := range []error{errNUL, errBinary, errVerb} {
		if errors.Is(err, ours) {
			return fmt.Errorf("%s: the value %w", place, ours)
		}
	}
	switch {
	case errors.Is(err, errTooLong):
		return errTooLong
	case missing:
		return fmt.Errorf("%s: %w (its top-level fields are %s)", place, missingError(field),
			strings.Join(slices.Sorted(maps.Keys(result)), ", "))
	case errors.Is(err, ErrMissing):
		return fmt.Errorf("%s: %w", place, missingError("for that index"))
	case cause == "":
		return errors.New("the template failed")
	}
	return fmt.Errorf("%s: the value there is not of a kind that can be used so", place)
}
