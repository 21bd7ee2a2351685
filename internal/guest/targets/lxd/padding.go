package lxd

import (
	"bytes"
	"io"
	"net/http"
)

// padding is more than a JSON decoder reads ahead.
const padding = 4096

// padded ends each request's JSON with blanks, so that the server finishes the request even if we die.
//
// Incus and LXD 6 cancel the token and then store the certificate under the request's context. A client that
// hangs up in between has lost its token. But Go's server only starts to watch for a hang-up once the handler
// has read the body to its end, and the handler stops at the closing brace.
type padded struct{ http.RoundTripper }

func (p padded) RoundTrip(req *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(req.Body)
	_ = req.Body.Close()
	if err != nil {
		return nil, err
	}
	body = append(body, bytes.Repeat([]byte{' '}, padding)...)
	req = req.Clone(req.Context())
	req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return p.RoundTripper.RoundTrip(req)
}
