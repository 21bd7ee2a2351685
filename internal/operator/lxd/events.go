package lxd

import (
	"context"
	"net/http"

	lxdclient "github.com/canonical/lxd/client"
	"github.com/canonical/lxd/shared/api"
	"github.com/gorilla/websocket"

	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// subscribe opens the server's stream of one type of event. The client's own listener would take the debug log too.
func (o *Operator) subscribe(ctx context.Context, eventType string) (*websocket.Conn, error) {
	args := &lxdclient.ConnectionArgs{
		SkipGetServer: true, UserAgent: userAgent, TLSServerCert: pinned.Bundle(o.conn.Seen().Chain),
		TransportWrapper: func(*http.Transport) lxdclient.HTTPTransporter { return o.conn },
	}
	if o.login != nil {
		args.BearerToken, args.UserAgent = o.login.tokens.Load().AccessToken, oidcUserAgent()
	}
	connect, address := lxdclient.ConnectLXDWithContext, "https://"+o.conn.Address
	if o.socket != "" {
		connect, address = lxdclient.ConnectLXDUnixWithContext, o.socket
	}
	c, err := connect(ctx, address, args)
	if err != nil {
		return nil, err
	}
	return c.RawWebsocket("/events?type=" + eventType)
}

// awaitEnd returns when an operation or ctx has ended, and as soon as the server's events cannot be had.
func (o *Operator) awaitEnd(ctx context.Context, id string) {
	events, err := o.subscribe(ctx, api.EventTypeOperation)
	if err != nil {
		o.log.Debug("polling, since the server's events cannot be had: " + err.Error())
		return
	}
	defer events.Close()
	defer context.AfterFunc(ctx, func() { _ = events.Close() })()
	for running := o.stillRunning(ctx, id); running; {
		var event struct{ Metadata api.Operation }
		running = events.ReadJSON(&event) == nil && (event.Metadata.ID != id || !event.Metadata.StatusCode.IsFinal())
	}
}
