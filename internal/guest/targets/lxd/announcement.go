package lxd

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/instancekey"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/render"
)

// announcement is what the host has put in the join's [instancekey.ServerKey].
type announcement struct {
	instancekey.Server
	heard
}

// heard identifies an announcement. It is empty for none.
type heard struct {
	// Text is the digest of all of it, and Route that of its fingerprint and addresses.
	Text  string `json:"text,omitempty"`
	Route string `json:"route,omitempty"`
}

// announcement is empty if there is none, or beside an error. That quotes nothing, as the text may be a stray token.
func (j *job) announcement() (announcement, error) {
	var s instancekey.Server
	text := strings.TrimSpace(j.Directions.Announced)
	if text == "" {
		return announcement{}, nil
	}
	err := json.Unmarshal([]byte(text), &s)
	s.Fingerprint = lxdapi.CleanFingerprint(s.Fingerprint)
	switch {
	case err != nil || s.Fingerprint == "" && len(s.Addresses)+len(s.Projects) == 0:
		err = errors.New(`it is not JSON of the form {"fingerprint": "HEX", "addresses": ["HOST:PORT"]}`)
	case s.Fingerprint != "" && !lxdapi.IsFingerprint(s.Fingerprint):
		err = errors.New("its fingerprint is not 64 hex digits")
	case slices.ContainsFunc(s.Addresses, func(address string) bool {
		_, err := pinned.Address(address, lxdapi.DefaultPort)
		return err != nil
	}):
		err = fmt.Errorf("one of its addresses %w", pinned.ErrAddress)
	}
	if err != nil {
		return announcement{}, fmt.Errorf("the instance key %s is ignored, since %w; "+
			"run `tokenjoin announce lxd` on the host, or unset it", instancekey.ServerKey(j.Directions.TokenKey), err)
	}
	s.Addresses = pinned.Addresses(lxdapi.DefaultPort, s.Addresses)
	route := s.Fingerprint + " " + strings.Join(slices.Sorted(slices.Values(s.Addresses)), " ")
	return announcement{s, heard{Text: render.Digest(text), Route: render.Digest(route)}}, nil
}
