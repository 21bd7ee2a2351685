package pinned

import (
	"net"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"
)

func FuzzAddress(f *testing.F) {
	for _, seed := range []string{
		"host", "https://10.0.0.1:8443/", "[fd00::1]:1", "fe80::1%eth0", " http://localhost:80",
		"http://10.0.0.1", "a@b:1", "http://[::1]", "::%\x10", "::1%a/b",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		address, err := Address(text, "8443")
		if err != nil {
			return
		}
		if again, err := Address(address, "1"); err != nil || again != address {
			t.Fatalf("%q gives %q, and that %q (%v)", text, address, again, err)
		}
		hostPort, plain := strings.CutPrefix(address, plainPrefix)
		if _, _, err := net.SplitHostPort(hostPort); err != nil || plain && !Loopback(address) {
			t.Fatalf("%q cannot be dialled, or is plain HTTP to another machine (%v)", address, err)
		}
		// Other programs are given the URL, in which a zone's sign would have to be escaped.
		if u, err := url.Parse(strings.Replace(URL(address), "%", "%25", 1)); err != nil || u.Host != hostPort {
			t.Fatalf("the URL of %q names another server: %v (%v)", address, u, err)
		}
	})
}

func FuzzRetryAfter(f *testing.F) {
	for _, seed := range []string{
		"7", "-1", "2147483647", "99999999999999", "Fri, 31 Dec 9999 23:59:59 GMT", "Sunday, 06-Nov-94 08:49:37 GMT",
	} {
		f.Add(seed, int64(1e9))
	}
	f.Fuzz(func(t *testing.T, header string, now int64) {
		pause := retryAfter(header, time.Unix(now, 0))
		seconds, err := strconv.ParseUint(header, 10, 16)
		if pause < 0 || err == nil && pause != time.Duration(seconds)*time.Second {
			t.Fatalf("a pause of %v", pause)
		}
	})
}
