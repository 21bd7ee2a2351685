package lab

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Ports are counted up from below the ephemeral range, so that none is ever given out twice.
var portsGiven atomic.Int32

// FreeAddress returns an address of the lab on which nothing listens.
func FreeAddress() string {
	return net.JoinHostPort(HostIP, strconv.Itoa(10000+int(portsGiven.Add(1))))
}

// Listen listens on a TCP address until cleanup.
func Listen(t T, address string) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	Must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// BlackHole returns an address that drops every packet, so that a connection neither opens nor fails.
func BlackHole(t T) string {
	t.Helper()
	config := net.ListenConfig{}
	config.SetMultipathTCP(false) // Such sockets take no filter.
	listener, err := config.Listen(context.Background(), "tcp", FreeAddress())
	Must(t, err)
	t.Cleanup(func() { listener.Close() })
	socket, err := listener.(*net.TCPListener).SyscallConn()
	Must(t, err)
	Must(t, socket.Control(func(fd uintptr) {
		dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET}}
		err = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll)
	}))
	Must(t, err)
	return listener.Addr().String()
}

// Direction tells a client's bytes from a server's.
type Direction int

// The two directions.
const (
	Request Direction = iota
	Reply
)

// Proxy forwards TCP connections without reading them, as NAT or a load balancer does.
type Proxy struct {
	Address string

	mu          sync.Mutex
	connections int
	drop        func(Direction) bool
}

// NewProxy listens on address, and gives each new connection to the next of the backends in turn.
func NewProxy(t T, address string, backends ...string) *Proxy {
	t.Helper()
	p := &Proxy{Address: address}
	t.Cleanup(func() { p.DropWhen(nil) })
	go accept(Listen(t, address), func(client net.Conn) {
		p.mu.Lock()
		backend := backends[p.connections%len(backends)]
		p.connections++
		p.mu.Unlock()
		if server, err := net.Dial("tcp", backend); err == nil {
			splice(client, server, p.drops)
		}
	})
	return p
}

// DropWhen asks drop, one call at a time, before each piece of data is forwarded. If it answers true, the
// piece is lost and its connection is cut. With nil, everything is forwarded.
func (p *Proxy) DropWhen(drop func(Direction) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drop = drop
}

// Connections returns how many connections the proxy has accepted.
func (p *Proxy) Connections() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.connections
}

func (p *Proxy) drops(direction Direction) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.drop != nil && p.drop(direction)
}

// ConnectProxy is an HTTP proxy of the kind that HTTPS_PROXY names.
type ConnectProxy struct {
	URL string

	mu      sync.Mutex
	targets []string
}

// NewConnectProxy starts a proxy that tunnels to routes[target], and refuses any other target.
func NewConnectProxy(t T, routes map[string]string) *ConnectProxy {
	t.Helper()
	listener := Listen(t, FreeAddress())
	p := &ConnectProxy{URL: "http://" + listener.Addr().String()}
	go accept(listener, func(client net.Conn) {
		request, err := http.ReadRequest(bufio.NewReader(client))
		if err != nil || request.Method != http.MethodConnect {
			return
		}
		p.mu.Lock()
		p.targets = append(p.targets, request.Host)
		p.mu.Unlock()
		server, err := net.Dial("tcp", routes[request.Host])
		if err != nil {
			_, _ = io.WriteString(client, "HTTP/1.1 502 Bad Gateway\r\n\r\n")
			return
		}
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		splice(client, server, func(Direction) bool { return false })
	})
	return p
}

// Targets returns the addresses that clients have asked for.
func (p *ConnectProxy) Targets() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.targets)
}

func accept(listener net.Listener, serve func(net.Conn)) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer client.Close()
			serve(client)
		}()
	}
}

func splice(client, server net.Conn, drop func(Direction) bool) {
	forward := func(to, from net.Conn, direction Direction) {
		defer client.Close()
		defer server.Close()
		buffer := make([]byte, 64<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil || drop(direction) {
				return
			}
			if _, err := to.Write(buffer[:n]); err != nil {
				return
			}
		}
	}
	go forward(server, client, Request)
	forward(client, server, Reply)
}
