// Package lxd joins LXD and Incus servers, and writes the folder that their stock clients read.
package lxd

import (
	"errors"
	"strings"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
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
	// Backoff is whether to hold a token back from an overloaded server. It is on unless set to false.
	Backoff *bool `json:"backoff,omitempty" yaml:"backoff"`
}

func (o *Options) backsOff() bool { return o.Backoff == nil || *o.Backoff }

// Validate implements [config.Options].
func (o *Options) Validate() error {
	o.Fingerprint = lxdapi.CleanFingerprint(o.Fingerprint)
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

// Kind implements [target.Target].
func (Target) Kind() string { return kind }

// NewOptions implements [target.Target].
func (Target) NewOptions() config.Options { return new(Options) }

// Parse implements [target.Target].
func (Target) Parse(text secret.Value) (*target.Token, error) {
	t, err := lxdapi.DecodeToken(text)
	if errors.Is(err, lxdapi.ErrNotAToken) {
		return nil, target.ErrOtherKind
	} else if err != nil {
		return nil, err
	}
	details := map[string]string{"name": t.Fields.ClientName, "fingerprint": t.Fingerprint, "type": "certificate"}
	if t.Identity() {
		details["type"] = "identity"
	}
	return &target.Token{
		Kind: kind, Text: t.Text, Details: details, Addresses: t.Addresses, Expires: t.Fields.ExpiresAt,
		Instance: t.Recipient.Name, Hardware: t.Recipient.Hardware,
	}, nil
}

// Plan implements [target.Target]. A key pair that the image supplies may be trusted already, with no token.
func (t Target) Plan(settings config.Join) target.Plan {
	plan := target.Plan{SharesKey: true}
	if f := t.folderOf(settings); f != nil {
		key := f.path(lxcconfig.KeyFile)
		plan.Files = []string{key, f.path(lxcconfig.CertFile), f.path(f.serverCertFile()), f.path(lxcconfig.ConfigFile)}
		plan.Tokenless = (settings.Target == kind || len(settings.Addresses) > 0) && !t.FS.Missing(key)
	}
	return plan
}

// job is a [target.Job] with its options and its token decoded.
type job struct {
	Target
	target.Job
	options Options
	token   *lxdapi.Token
	// decoded holds those of Others that have been needed so far, by index. One that is damaged is nil.
	decoded map[int]*membership
}

func (t Target) newJob(given target.Job) (*job, error) {
	j := &job{Target: t, Job: given, decoded: map[int]*membership{}}
	err := given.Settings.DecodeOptions(&j.options)
	if err == nil && given.Token != nil {
		j.token, err = lxdapi.DecodeToken(given.Token.Text)
	}
	return j, err
}

func (j *job) addresses(m *membership) []string {
	return pinned.Addresses(lxdapi.DefaultPort, j.Settings.Addresses, m.Addresses)
}
