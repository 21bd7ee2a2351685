// Package deliver is the places where a mint leaves a token: an LXD instance's key, a file, user-data, or the
// caller's own output.
package deliver

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"path/filepath"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/instancekey"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

// Errors that callers and tests tell apart.
var (
	ErrTwoPlaces  = errors.New("a token goes to one place")
	ErrNoInstance = errors.New("no instance is named")
)

// To says where a token goes. With neither Instance nor File, the caller passes it on.
type To struct {
	// Instance is an LXD instance, in Project of the lxc remote Remote. Key replaces the join's own key.
	Instance, Project, Remote, Key string
	File                           string
	// CloudConfig puts the token into user-data.
	CloudConfig bool
	// Join is the machine's name for the join.
	Join string
}

// Validate refuses settings that contradict each other or would have no effect. ownRemote says that Remote has
// a use without an instance, as it has for a token that LXD itself makes.
func (to To) Validate(ownRemote bool) error {
	switch {
	case to.Instance != "" && (to.File != "" || to.CloudConfig):
		return fault.New(fault.Usage, "%w: %s goes with neither %s nor %s",
			ErrTwoPlaces, setting.Instance, setting.File, setting.CloudConfig).Next("leave one of them out")
	case to.Instance == "" && (to.Project+to.Key != "" || to.Remote != "" && !ownRemote):
		return fault.New(fault.Usage, "%w: %s, %s and %s say where an instance is, and need %s",
			ErrNoInstance, setting.Project, setting.Key, setting.Remote, setting.Instance).
			Next("name the instance, or leave them out")
	}
	return config.CheckName(to.Join)
}

// InstanceKey is nil unless the token goes to an instance. The LXD operator turns it into a destination.
func (to To) InstanceKey() *lxd.Place {
	if to.Instance == "" {
		return nil
	}
	return &lxd.Place{Project: to.Project, Instance: to.Instance, Key: cmp.Or(to.Key, instancekey.Key(to.Join))}
}

// OpenFile returns File as the destination of one token.
func (to To) OpenFile(log *slog.Logger) (operator.Destination, error) {
	path, err := filepath.Abs(to.File)
	f := file{disk.New(disk.Linux{}), path, log}
	if to.CloudConfig {
		return &userData{file: f, join: to.Join}, err
	}
	return tokenFile{f}, err
}

// Output is a destination from which a token cannot be taken back, such as stdout.
type Output func(token secret.Value) error

func (Output) String() string { return "the output" }

// Check implements [operator.Destination].
func (Output) Check(context.Context) error { return nil }

// Put implements [operator.Destination].
func (write Output) Put(_ context.Context, token secret.Value) error { return write(token) }

// Take implements [operator.Destination].
func (Output) Take(context.Context, secret.Value) error { return nil }
