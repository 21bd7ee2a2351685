package lxd

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"

	"github.com/canonical/lxd/shared/api"

	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// Only the types of LXD's Go client are used. Its transport dials anew for each request and judges the server's
// certificate by our clock, and its SSH, OIDC and template libraries would be started on every boot.

// query makes one request, and decodes the answer's metadata into out. Either of in and out may be nil.
func query(ctx context.Context, via http.RoundTripper, method, path string, in, out any) error {
	answer, _, err := exchange(ctx, via, method, path, in, "")
	if err == nil && out != nil && answer.MetadataAsStruct(out) != nil {
		return errNotLXD
	}
	return err
}

// upload is a request's body that is sent as it is.
type upload []byte

var errNotLXD = errors.New("its answer is not the JSON that was expected")

// exchange also takes and returns an ETag. An error has a [status] only if it is LXD's own, and not that of a
// proxy, which cannot know what became of the request.
func exchange(ctx context.Context, via http.RoundTripper, method, path string, in any, etag string) (*api.Response, string, error) {
	var body io.Reader
	contentType := "application/json"
	if file, ok := in.(upload); ok {
		body, contentType = bytes.NewReader(file), "application/octet-stream"
	} else if in != nil {
		data, err := json.Marshal(in)
		if err != nil {
			return nil, "", err
		}
		body = bytes.NewReader(data)
	}
	req, err := http.NewRequestWithContext(ctx, method, "https://server"+path, body)
	if err != nil {
		return nil, "", err
	}
	req.Header.Set("User-Agent", "tokenjoin")
	if in != nil {
		req.Header.Set("Content-Type", contentType)
	}
	if etag != "" {
		req.Header.Set("If-Match", etag)
	}
	resp, err := via.RoundTrip(req)
	if err != nil {
		return nil, "", err
	}
	defer resp.Body.Close()
	answer := new(api.Response)
	switch err := json.NewDecoder(resp.Body).Decode(answer); {
	case err == nil && answer.Type == api.ErrorResponse:
		return nil, "", api.NewStatusError(resp.StatusCode, answer.Error)
	case resp.StatusCode >= http.StatusBadRequest:
		return nil, "", fmt.Errorf("%w (HTTP %d)", errNotLXD, resp.StatusCode)
	case err != nil:
		return nil, "", err
	case answer.Type != api.SyncResponse && answer.Type != api.AsyncResponse:
		return nil, "", errNotLXD
	}
	return answer, resp.Header.Get("ETag"), nil
}

// lastName returns the last element of a URL's path, still escaped.
func lastName(url string) string {
	url, _, _ = strings.Cut(url, "?")
	return path.Base(url)
}

func status(err error) int {
	if e, ok := errors.AsType[api.StatusError](err); ok {
		return e.Status()
	}
	return 0
}

// denied reports whether the server keeps something from this client. It hides some things as not found.
func denied(err error) bool {
	return status(err) == http.StatusForbidden || status(err) == http.StatusNotFound
}

// parseCertificate reads the first certificate in PEM text.
func parseCertificate(text string) (*x509.Certificate, error) {
	all, err := pinned.Certificates(text)
	if err != nil {
		return nil, err
	}
	return all[0], nil
}
