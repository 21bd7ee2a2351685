package pinned

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

// ErrAddress means that some text is not a server's address.
var ErrAddress = errors.New("is not HOST:PORT")

// ErrPlain means that an http:// address is not on this machine.
var ErrPlain = errors.New("is plain HTTP, which is for loopback only")

const plainPrefix = "http://"

// Loopback reports whether an address that [Address] gave is on this machine.
func Loopback(address string) bool {
	host, _, _ := net.SplitHostPort(strings.TrimPrefix(address, plainPrefix))
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}

// URL is the base URL for an address that [Address] gave.
func URL(address string) string {
	if strings.HasPrefix(address, plainPrefix) {
		return address
	}
	return "https://" + address
}

// Address puts a server's address in the form HOST:PORT. It takes an https URL or a bare host too. A loopback
// address may have http:// in front, and keeps it.
func Address(text, defaultPort string) (string, error) {
	if rest, plain := strings.CutPrefix(strings.TrimSpace(text), plainPrefix); plain && !strings.Contains(rest, "://") {
		address, err := Address(rest, defaultPort)
		if err == nil && !Loopback(address) {
			err = ErrPlain
		}
		return plainPrefix + address, err
	}
	text = strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(text), "https://"), "/")
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"), defaultPort
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", ErrAddress
	}
	// A zone may be any text to netip, and here goes into URLs and config files.
	if ip, err := netip.ParseAddr(host); err != nil && !isHostName(host) || ip.Zone() != "" && !isHostName(ip.Zone()) {
		return "", ErrAddress
	}
	return net.JoinHostPort(host, port), nil
}

func isHostName(host string) bool {
	return host != "" && len(host) <= 253 && !strings.ContainsFunc(host, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '-' && r != '_'
	})
}

// Addresses merges lists in order, without repeats and without entries that are not addresses.
func Addresses(defaultPort string, lists ...[]string) []string {
	var all []string
	for _, text := range slices.Concat(lists...) {
		if address, err := Address(text, defaultPort); err == nil && !slices.Contains(all, address) {
			all = append(all, address)
		}
	}
	return all
}

// CheckFlags rejects a value of --address that is not an address. It gives its number, and does not quote it.
func CheckFlags(addresses []string) error {
	for i, address := range addresses {
		if _, err := Address(address, "1"); err != nil {
			return fault.New(fault.Usage, "%s number %d %w", setting.Address, i+1, err).
				Next("write it as 10.0.0.1:8443 or [fd00::1]:8443")
		}
	}
	return nil
}
