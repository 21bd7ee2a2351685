package pinned

import (
	"context"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// measuring notes the distance of each connection that dial makes.
func (c *Client) measuring(dial Dialer) Dialer {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err == nil {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.seen.Distance = distance(conn)
		}
		return conn, err
	}
}

// distance is the kernel's timing of the TCP handshake, which no busy program at either end can lengthen.
func distance(conn net.Conn) (roundTrip time.Duration) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return 0
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				roundTrip = time.Duration(info.Rtt) * time.Microsecond
			}
		})
	}
	return roundTrip
}
