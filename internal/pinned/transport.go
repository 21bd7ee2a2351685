package pinned

import "net/http"

// Transport returns a copy of the client's transport, for a library that dials a websocket by itself. The copy makes
// the server prove the same.
func (c *Client) Transport() *http.Transport { return c.transport.Clone() }

// KeepIdle sets how many connections stay open between requests. Call it before the first request.
func (c *Client) KeepIdle(connections int) {
	c.transport.MaxIdleConnsPerHost, c.transport.DisableKeepAlives = connections, connections == 0
}
