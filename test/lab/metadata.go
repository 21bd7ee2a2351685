package lab

import (
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"
)

// Metadata stands in for one instance's metadata service. It serves the paths, and demands the headers, that
// the provider documents.
type Metadata struct {
	Address string

	mu       sync.Mutex
	userData string
	labels   map[string]string
	sessions map[string]bool
	requests int
	fault    func(http.ResponseWriter, *http.Request) bool
}

// StartMetadata serves a cloud's protocol on address.
func StartMetadata(t T, cloud Cloud, address string) *Metadata {
	t.Helper()
	m := &Metadata{Address: address, labels: map[string]string{}, sessions: map[string]bool{}}
	server := &http.Server{ReadHeaderTimeout: time.Minute,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			m.mu.Lock()
			m.requests++
			fault := m.fault
			m.mu.Unlock()
			if fault != nil && fault(w, r) {
				return
			}
			m.mu.Lock()
			defer m.mu.Unlock()
			status, body := cloud.answer(m, r)
			w.WriteHeader(status)
			_, _ = w.Write([]byte(body)) // The client may have been killed.
		})}
	listener := Listen(t, address)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return m
}

// StartLinkLocalMetadata serves at the clouds' own address, which it first gives to the lab's private loopback.
func StartLinkLocalMetadata(t T, cloud Cloud) *Metadata {
	t.Helper()
	return startMetadataAt(t, cloud, "169.254.169.254")
}

func startMetadataAt(t T, cloud Cloud, ip string) *Metadata {
	t.Helper()
	Dir(t) // fails outside the lab
	Must(t, execute("ip", "address", "add", ip+"/32", "dev", "lo"))
	t.Cleanup(func() { _ = execute("ip", "address", "delete", ip+"/32", "dev", "lo") })
	return StartMetadata(t, cloud, ip+":80")
}

// StartIPv6Metadata serves at a cloud's IPv6 address, on a new link of the lab that has the default route. A second
// link stands for a container's, where the returned impostor has the same link-local address.
func StartIPv6Metadata(t T, cloud Cloud) (service, impostor *Metadata) {
	t.Helper()
	Dir(t)                                                  // fails outside the lab
	uplink, container := "up-"+cloud.Name, "ct-"+cloud.Name // Go remembers the index of a name
	Must(t, execute("ip", "link", "add", uplink, "type", "veth", "peer", "name", container))
	t.Cleanup(func() { _ = execute("ip", "link", "delete", uplink) })
	for _, command := range []string{
		"link set " + uplink + " up", "link set " + container + " up",
		"address add fd00:ec2::254/128 nodad dev " + uplink, "route add ::/0 src fd00:ec2::254 dev " + uplink,
		"address add fe80::a9fe:a9fe/64 nodad dev " + uplink, "address add fe80::a9fe:a9fe/64 nodad dev " + container,
	} {
		Must(t, execute("ip", strings.Fields(command)...))
	}
	on := func(link string) string { return "[fe80::a9fe:a9fe%" + link + "]:80" }
	address := map[string]string{EC2.Name: "[fd00:ec2::254]:80", OpenStack.Name: on(uplink)}
	return StartMetadata(t, cloud, address[cloud.Name]), StartMetadata(t, cloud, on(container))
}

// Set replaces the user-data and the tags, attributes or properties.
func (m *Metadata) Set(userData string, labels map[string]string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.userData = userData
	clear(m.labels)
	maps.Copy(m.labels, labels)
}

// Intercept shows each request to fault first, which reports whether it has dealt with it. Nil turns that off.
func (m *Metadata) Intercept(fault func(http.ResponseWriter, *http.Request) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fault = fault
}

// ExpireSessions ends every IMDSv2 session.
func (m *Metadata) ExpireSessions() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.sessions)
}

// Requests returns how many requests have come.
func (m *Metadata) Requests() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.requests
}
