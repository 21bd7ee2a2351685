package imds

import (
	"errors"
	"net/netip"
	"net/url"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
)

// LinkLocal is where every cloud serves its metadata.
const LinkLocal = "http://169.254.169.254"

// ErrAddress is for text that [URL] cannot use.
var ErrAddress = errors.New("must be HOST, HOST:PORT, or an http:// or https:// URL with no path")

// URL turns a service's address into a base URL.
func URL(address string) (string, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	address = strings.TrimSuffix(address, "/")
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" ||
		u.User != nil || u.Path != "" || strings.ContainsAny(address, "?#") {
		return "", ErrAddress
	}
	return address, nil
}

// Bases returns the base URLs of a cloud's service, in the order in which to try them. An address that the user has
// given is the only one.
func Bases(cloud, address string) ([]string, error) {
	if address != "" {
		base, err := URL(address)
		return []string{base}, err
	}
	switch cloud {
	case "ec2":
		return []string{LinkLocal, "http://[fd00:ec2::254]"}, nil
	case "openstack":
		// Any neighbour can take a link-local address, so a container's link must not be asked.
		if link := uplink(); link != "" {
			service := url.URL{Scheme: "http", Host: "[fe80::a9fe:a9fe%" + link + "]"}
			return []string{LinkLocal, service.String()}, nil
		}
	}
	return []string{LinkLocal}, nil
}

// uplink names the interface of the default IPv6 route, or none.
func uplink() string {
	own := machine.Toward(netip.MustParseAddr("2001:db8::1")).WithZone("")
	for _, a := range machine.Addresses() {
		if a.IP == own {
			return a.Interface
		}
	}
	return ""
}
