package cli

import (
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/discover"
	"github.com/tokenjoin/tokenjoin/internal/guest/engine"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/sources/cloudconfig"
	"github.com/tokenjoin/tokenjoin/internal/guest/sources/file"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// guestFlags are shared by the commands that run on the machine that joins, so that one can be swapped for
// another in the same command line.
type guestFlags struct {
	config, tokenFile, out, stateDir, lxdSocket string
	fingerprint                                 string
	addresses                                   []string
	timeout                                     time.Duration
	ifPresent, refresh                          bool
	userData                                    []string
	// cloudConfig is shared by every engine of one command, since a pipe can be read only once.
	cloudConfig *cloudconfig.Source
}

func addGuestFlags(cmd *cobra.Command, timeout time.Duration) *guestFlags {
	f, set := new(guestFlags), cmd.Flags()
	set.SortFlags = false
	set.StringVar(&f.tokenFile, "token-file", "", "take the token from `FILE` (- is stdin) instead of searching for it")
	set.StringArrayVar(&f.userData, "user-data", nil, "also read the user-data in `FILE` (- is stdin; repeatable)")
	set.StringVar(&f.config, "config", "", "read `FILE` instead of "+config.Dir+"/config.yaml and config.d/*.yaml")
	set.StringVar(&f.out, "out", "", "write the credentials to `DIR` instead of where the server's client looks")
	set.StringArrayVar(&f.addresses, "address", nil, "try `HOST:PORT` ahead of the token's own addresses (repeatable)")
	set.StringVar(&f.fingerprint, "fingerprint", "", "trust only the LXD or Incus certificate with this `SHA256`")
	set.DurationVar(&f.timeout, "timeout", timeout, "wait at most this `DURATION`; 0 tries once")
	set.BoolVar(&f.ifPresent, "if-present", false, "with no token, succeed at once")
	set.BoolVar(&f.refresh, "refresh", false, "ask the cloud's metadata service even if this machine has joined")
	set.StringVar(&f.stateDir, "state-dir", journal.DefaultDir, "keep the journal in `DIR`")
	set.StringVar(&f.lxdSocket, "lxd-socket", "", "read instance keys from the guest socket at `PATH`")
	return f
}

// request checks the flags and reads the config files.
func (a *app) request(f *guestFlags, names []string) (req engine.Request, err error) {
	req.Request = discover.Request{Names: names, Addresses: f.addresses, IfPresent: f.ifPresent, Refresh: f.refresh}
	req.Timeout = f.timeout
	for _, name := range names {
		if err := config.CheckName(name); err != nil {
			return req, err
		}
	}
	if err := pinned.CheckFlags(f.addresses); err != nil {
		return req, err
	}
	if req.Fingerprint = lxdapi.CleanFingerprint(f.fingerprint); f.fingerprint != "" &&
		!lxdapi.IsFingerprint(req.Fingerprint) {
		return req, fault.New(fault.Usage, "--fingerprint is not a whole SHA-256 sum").
			Next("give all 64 hex digits of certificate_fingerprint in `lxc info`")
	}
	if f.timeout < 0 {
		return req, fault.New(fault.Usage, "--timeout is negative").Next("give a duration such as 90s or 5m")
	}
	if f.stateDir == "" {
		return req, fault.New(fault.Usage, "--state-dir is empty").Next("name a folder, or leave the flag out")
	}
	// The journal outlives the working directory, so it is given whole paths.
	if f.out != "" {
		if req.Out, err = filepath.Abs(f.out); err != nil {
			return req, err
		}
	}
	if f.tokenFile != "" {
		if req.Token, err = a.tokenFile(f.tokenFile); err != nil {
			return req, err
		}
	}
	if f.cloudConfig, err = a.userData(f); err != nil {
		return req, err
	}
	req.Config, err = config.Files(a.fs, f.config)
	return req, err
}

func (a *app) userData(f *guestFlags) (*cloudconfig.Source, error) {
	var paths []string
	for _, path := range f.userData {
		if path == "" || path == file.Stdin && f.tokenFile == file.Stdin {
			return nil, fault.New(fault.Usage, "--user-data is empty, or shares stdin with --token-file").
				Next("give it the name of a file")
		}
		place, err := a.tokenFile(path)
		if err != nil {
			return nil, err
		}
		paths = append(paths, place.Key)
	}
	return cloudconfig.New(a.fs, "/", a.stdin, paths...), nil
}

// tokenFile refuses a token in the place of a path, which the next message would otherwise repeat.
func (a *app) tokenFile(path string) (place *config.Place, err error) {
	if _, absent := os.Lstat(path); absent != nil && a.looksLikeToken(path) {
		return nil, fault.New(fault.Usage, "that is a token, where the name of a file belongs").
			Next("put it in a file, or pipe it to `--token-file -`; other users can read a command's arguments")
	}
	if path != file.Stdin {
		path, err = filepath.Abs(path)
	}
	return &config.Place{Source: file.Kind, Key: path}, err
}

func (a *app) looksLikeToken(text string) bool {
	token, _ := a.targets().Parse(secret.New(text))
	return token != nil || secret.Scrub(text) != text
}
