package rest

import (
	"context"
	"net"

	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// Abortive returns a network whose connections drop what is unsent when they close, or when the process dies.
// It is for a server that answers only once. The kernel would otherwise keep a request through a partition, and
// spend the token after it has healed, when nobody is left to take the answer.
func Abortive(network pinned.Network) pinned.Network {
	dial := network.Dial
	network.Dial = func(ctx context.Context, kind, address string) (net.Conn, error) {
		conn, err := dial(ctx, kind, address)
		if tcp, ok := conn.(*net.TCPConn); ok && err == nil {
			_ = tcp.SetLinger(0) // the request is still worth making without it
		}
		return conn, err
	}
	return network
}
