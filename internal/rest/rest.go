// Package rest calls the JSON APIs of HashiCorp's servers.
//
// Their own Go clients are not used. They read variables that change where a token is sent, retry requests
// that must be sent once, and would add a third to the binary for the few calls that are needed.
package rest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Client makes each request once.
type Client struct {
	*pinned.Client
	// Secrets are headers that carry credentials. An empty one is not sent.
	Secrets map[string]secret.Value
	// Headers are the others.
	Headers map[string]string
}

// StatusError is an answer other than success.
type StatusError struct {
	Code int
	// Body has had the request's credentials taken out.
	Body string
}

func (e *StatusError) Error() string {
	text := strings.Join(strings.Fields(e.Body), " ")
	return fmt.Sprintf("%.300s (HTTP %d)", text, e.Code)
}

// Status returns the code of a [StatusError] in err, or 0 if the server gave no answer.
func Status(err error) int {
	if e, ok := errors.AsType[*StatusError](err); ok {
		return e.Code
	}
	return 0
}

// Says reports whether the server's answer holds any of the phrases, in any case.
func Says(err error, phrases ...string) bool {
	if e, ok := errors.AsType[*StatusError](err); ok {
		for _, phrase := range phrases {
			if strings.Contains(strings.ToLower(e.Body), strings.ToLower(phrase)) {
				return true
			}
		}
	}
	return false
}

// WithQuery adds a parameter to a path, unless its value is empty.
func WithQuery(path, name, value string) string {
	switch {
	case value == "":
		return path
	case strings.Contains(path, "?"):
		return path + "&" + name + "=" + url.QueryEscape(value)
	}
	return path + "?" + name + "=" + url.QueryEscape(value)
}

// Do sends in as JSON and decodes the answer into out. Either may be nil. The error is a bare [StatusError]
// for the caller to classify, or else a classified failure to get an answer.
func (c Client) Do(ctx context.Context, method, path string, in, out any) error {
	var body io.Reader
	secrets := slices.Collect(maps.Values(c.Secrets))
	if in != nil {
		data, err := json.Marshal(in)
		if err != nil {
			return err
		}
		body, secrets = bytes.NewReader(data), append(secrets, secretsIn(data)...)
	}
	req, err := http.NewRequestWithContext(ctx, method, "https://server"+path, body)
	if err != nil {
		return err
	}
	req.Header.Set("User-Agent", "tokenjoin")
	for name, value := range c.Headers {
		if value != "" {
			req.Header.Set(name, value)
		}
	}
	for name, value := range c.Secrets {
		if !value.Empty() {
			req.Header.Set(name, value.Reveal())
		}
	}
	resp, err := c.RoundTrip(req)
	if err != nil {
		return pinned.Failure(c.Address, err)
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	switch {
	case err != nil:
		return pinned.Failure(c.Address, err)
	case resp.StatusCode == http.StatusBadRequest && bytes.Contains(data, []byte("HTTP request to an HTTPS server")):
		return fault.New(fault.Usage, "%s speaks HTTPS", c.Address).Next("write its address with https://")
	case resp.StatusCode >= http.StatusMultipleChoices:
		return &StatusError{resp.StatusCode, scrub(string(data), secrets)}
	case out != nil && resp.StatusCode != http.StatusNoContent && json.Unmarshal(data, out) != nil:
		return pinned.Failure(c.Address, errors.New("its answer is not the JSON that was expected"))
	}
	return nil
}

// secretsIn picks a request's secrets by the names of their fields. A server or a proxy may quote them back.
func secretsIn(body []byte) (secrets []secret.Value) {
	const shortest = 16 // below that it is a setting, such as a token's type
	var fields map[string]any
	_ = json.Unmarshal(body, &fields) // a list has none
	for name, value := range fields {
		named := func(word string) bool { return strings.Contains(strings.ToLower(name), word) }
		if text, _ := value.(string); len(text) >= shortest && slices.ContainsFunc([]string{"secret", "token", "jwt", "headers"}, named) {
			secrets = append(secrets, secret.New(text))
		}
	}
	return secrets
}

func scrub(text string, secrets []secret.Value) string {
	for _, value := range secrets {
		if !value.Empty() {
			text = strings.ReplaceAll(text, value.Reveal(), secret.Redacted)
		}
	}
	return secret.Scrub(text)
}
