package ticket

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// Route is how a server is reached and proven. Answers hold it, so its JSON form is part of the state format.
type Route struct {
	Addresses  []string  `json:"addresses,omitempty"`
	Pins       [][]byte  `json:"pins,omitempty"`
	ServerName string    `json:"server_name,omitempty"`
	Issued     time.Time `json:"issued,omitzero"`
	// Bundle is the CAs in PEM, where they are known and not just pinned.
	Bundle string `json:"bundle,omitempty"`
}

// Route returns the way to the ticket's server.
func (t Ticket) Route() Route {
	r := Route{Addresses: t.Addresses, Pins: t.Pins, ServerName: t.ServerName, Issued: t.Issued}
	if len(t.CAs) > 0 {
		// A CA that does not parse pins nothing. It must not leave the system's roots in charge.
		r.Pins = [][]byte{nil}
		if cas, err := x509.ParseCertificates(slices.Concat(t.CAs...)); err == nil {
			r.Pins, r.Bundle = pinned.Pins(cas), pinned.Bundle(cas)
		}
	}
	return r
}

// Carry puts whole CAs in the ticket.
func (t *Ticket) Carry(cas []*x509.Certificate) {
	for _, ca := range cas {
		t.CAs = append(t.CAs, ca.Raw)
	}
}

// TrustFile takes the CAs from a file that the config names, if it names one.
func (r *Route) TrustFile(fs *disk.FS, path string) error {
	if path == "" {
		return nil
	}
	data, err := fs.Read(path, config.MaxSize)
	if err != nil {
		return err
	}
	cas, err := pinned.Certificates(paste.Text(data))
	if err != nil {
		return fault.New(fault.Usage, "%s %w", path, err).Next("name the certificate of the servers' CA in ca_file")
	}
	r.Pins, r.Bundle = pinned.Pins(cas), pinned.Bundle(cas)
	return nil
}

// Trust proves the route's server.
func (r Route) Trust() pinned.Trust { return pinned.Authority(r.Pins, r.ServerName, r.Issued) }
