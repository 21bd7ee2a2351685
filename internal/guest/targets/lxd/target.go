// Package lxd joins LXD and Incus servers, and writes the folder that their stock clients read.
package lxd

import (
	"errors"
	"strings"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/join"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

const kind = "lxd"

// Target is LXD or Incus.
type Target struct {
	FS      *disk.FS
	Network pinned.Network
	Getenv  func(string) string
}

// Options is a join's `lxd:` section.
type Options struct {
	// Remote is the server's name in config.yml.
	Remote  string `json:"remote,omitempty"  yaml:"remote"`
	Project string `json:"project,omitempty" yaml:"project"`
	// Fingerprint proves the server when there is no token, and limits which server a token may be for.
	Fingerprint string `json:"fingerprint,omitempty" yaml:"fingerprint"`
}

// Validate implements [config.Options].
func (o *Options) Validate() error {
	o.Fingerprint = strings.ToLower(strings.ReplaceAll(o.Fingerprint, ":", ""))
	switch {
	case len(o.Remote) > 200 || strings.ContainsAny(o.Remote, ":/\x00\n") || strings.HasPrefix(o.Remote, "."):
		return errors.New("remote must be a short name with no ':' or '/' in it, and no '.' at its start")
	case isBuiltIn(o.Remote):
		return errors.New("remote is the name of one of lxc's built-in remotes")
	case o.Fingerprint != "" && !lxdapi.IsFingerprint(o.Fingerprint):
		return errors.New("fingerprint must be all 64 hex digits of certificate_fingerprint in `lxc info`")
	}
	return nil
}

// isBuiltIn reports whether lxc would put a remote of its own in the place of this one.
func isBuiltIn(remote string) bool {
	switch remote {
	case "local", "images", "ubuntu", "ubuntu-daily", "ubuntu-minimal", "ubuntu-minimal-daily":
		return true
	}
	return false
}

// Kind implements [join.Target].
func (Target) Kind() string { return kind }

// NewOptions implements [join.Target].
func (Target) NewOptions() config.Options { return new(Options) }

// Tokenless implements [join.Target]. A key pair that the image supplies may be trusted already.
func (t Target) Tokenless(spec config.Join) bool {
	if spec.Target != kind && len(spec.Addresses) == 0 {
		return false
	}
	s, err := t.open(join.Job{Spec: spec})
	if err != nil {
		return false
	}
	f, err := s.folder("")
	return err == nil && !t.FS.Missing(f.path(lxcconfig.KeyFile))
}

// Open implements [join.Target].
func (t Target) Open(job join.Job) (join.Session, error) { return t.open(job) }

func (t Target) open(job join.Job) (*session, error) {
	s := &session{Target: t, Job: job}
	if err := job.Spec.DecodeOptions(&s.options); err != nil {
		return nil, err
	}
	if job.Token == nil {
		return s, nil
	}
	var err error
	s.token, err = lxdapi.DecodeToken(job.Token.Text)
	return s, err
}

// Parse implements [join.Target].
func (Target) Parse(text secret.Value) (*join.Token, error) {
	t, err := lxdapi.DecodeToken(text)
	if errors.Is(err, lxdapi.ErrNotAToken) {
		return nil, join.ErrOtherKind
	} else if err != nil {
		return nil, err
	}
	warmUp()
	details := map[string]string{"name": t.Fields.ClientName, "fingerprint": t.Fingerprint, "type": "certificate"}
	if t.Identity() {
		details["type"] = "identity"
	}
	return &join.Token{Kind: kind, Text: t.Text, Details: details, Addresses: t.Addresses, Expires: t.Fields.ExpiresAt}, nil
}
