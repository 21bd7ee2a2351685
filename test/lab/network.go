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

// Moment is a point at which a proxy can cut a connection.
type Moment int

// The moments, each of which comes once for every piece of data.
const (
	BeforeRequest Moment = iota // the server never gets the piece
	AfterRequest                // the server gets it, and at once sees the client hang up
	BeforeReply                 // the client never gets the piece
)

// Proxy forwards TCP connections without reading them, as NAT or a load balancer does.
type Proxy struct {
	Address string

	mu          sync.Mutex
	connections int
	drop        func(Moment) bool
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

// DropWhen asks drop at every Moment, one call at a time, whether to cut the connection. With nil, none is cut.
func (p *Proxy) DropWhen(drop func(Moment) bool) {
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

func (p *Proxy) drops(moment Moment) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.drop != nil && p.drop(moment)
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
		splice(client, server, func(Moment) bool { return false })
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

func splice(client, server net.Conn, drop func(Moment) bool) {
	forward := func(to, from net.Conn, moment Moment) {
		defer client.Close()
		defer server.Close()
		buffer := make([]byte, 64<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil || drop(moment) {
				return
			}
			if _, err := to.Write(buffer[:n]); err != nil || moment == BeforeRequest && drop(AfterRequest) {
				return
			}
		}
	}
	go forward(server, client, BeforeRequest)
	forward(client, server, BeforeReply)
}
