package consul

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
)

func TestBindAddressIsSetOnlyWhereTheAgentWouldChooseWrongly(t *testing.T) {
	const eth0 = `"^eth0$"`
	for _, c := range []struct{ own, others, want string }{
		{"10.0.0.5", "eth0=fd00::5 eth1=203.0.113.9", ""},
		{"10.0.0.5", "docker0=172.17.0.1", eth0},
		{"203.0.113.9", "", eth0},
		{"203.0.113.9", "docker0=172.17.0.1", eth0},
		{"10.0.0.5", "eth0=10.0.0.6", "10.0.0.5"},
		{"fd00::5", "eth0=10.0.0.6", "fd00::5"},
	} {
		var all []machine.Address
		for pair := range strings.FieldsSeq(c.others + " eth0=" + c.own) {
			name, ip, _ := strings.Cut(pair, "=")
			all = append(all, machine.Address{Interface: name, IP: netip.MustParseAddr(ip)})
		}
		if got := chooseBind(netip.MustParseAddr(c.own), all); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%+v gave %q", c, got)
		}
	}
}
