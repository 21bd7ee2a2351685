//go:build lab

package lxd_test

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestFilesAreAsTheStockClientKeepsThem(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		token := s.Mint(t)
		m.GiveToken(t, token.Text())
		join := e2e.OnlyJoin(t, m.Join(t, "--json").Expect(t, 0))
		files := e2e.Tree(t, m.Out)
		e2e.WantTrusted(t, s, token, m.Out)

		var names []string
		for _, path := range slices.Sorted(maps.Keys(files)) {
			names = append(names, strings.TrimPrefix(path, m.Out))
		}
		if want := []string{"", "/client.crt", "/client.key", "/config.yml", "/servercerts",
			"/servercerts/host.crt"}; !slices.Equal(names, want) {
			t.Errorf("wrote %q, want %q", names, want)
		}
		for name, want := range map[string]fs.FileMode{"": 0o750, "client.crt": 0o644, "client.key": 0o600} {
			if got := files[filepath.Join(m.Out, name)].Mode.Perm(); got != want {
				t.Errorf("%q has mode %v, want %v", name, got, want)
			}
		}
		if files[filepath.Join(m.Out, "servercerts/host.crt")].Content != s.Identity(t).Certificate {
			t.Error("servercerts/host.crt is not the server's certificate")
		}
		if join.Kind != "lxd" || join.Details["remote"] != "host" ||
			!strings.Contains(fmt.Sprint(join.Details["address"]), s.Address) {
			t.Errorf("reported %+v", join)
		}
	})
}

func TestExistingConfigIsKept(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		path := lab.WriteFile(t, filepath.Join(m.Out, "config.yml"), `default-remote: mirror
remotes:
  mirror:
    addr: https://mirror.example
    protocol: simplestreams
    public: true
aliases:
  ll: list -c n
a-newer-setting: kept
`)
		m.GiveToken(t, s.Mint(t).Text())
		m.Join(t).Expect(t, 0)
		e2e.WantClientWorks(t, s, m.Out, "host:")
		config, text := readClientConfig(t, m.Out), lab.ReadFile(t, path)
		if config.DefaultRemote != "mirror" || config.Remotes["mirror"].Protocol != "simplestreams" ||
			config.Aliases["ll"] != "list -c n" || !strings.Contains(text, "a-newer-setting: kept") {
			t.Errorf("config.yml lost something:\n%s", text)
		}
	})
}

func TestKeyPairOfTheStockClientIsReused(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		elsewhere := e2e.SharedServer(t, e2e.Flavors[1-slices.Index(e2e.Flavors, s.Flavor)])
		pair := e2e.NewPair(t)
		e2e.InstallPair(t, m.Out, pair)
		elsewhere.Trust(t, pair)
		lab.Exec(t, s.Client(t, m.Out, "remote", "add", "older", elsewhere.Address, "--accept-certificate")).
			Expect(t, 0)

		token := s.Mint(t)
		m.GiveToken(t, token.Text())
		m.Join(t).Expect(t, 0)
		if e2e.InstalledPair(t, m.Out) != pair ||
			!slices.Equal(s.Certificates(t, token.Name), []string{pair.Fingerprint(t)}) {
			t.Error("the key pair was not reused")
		}
		e2e.WantClientWorks(t, s, m.Out, "host:")
		e2e.WantClientWorks(t, s, m.Out, "older:")
	})
}

func TestTrustedKeyPairNeedsNoToken(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, _ *lab.Machine) {
		for _, proof := range []string{"fingerprint", "saved certificate"} {
			t.Run(proof, func(t *testing.T) {
				m, pair, pin := lab.NewMachine(t), e2e.NewPair(t), ""
				e2e.InstallPair(t, m.Out, pair)
				if proof == "fingerprint" {
					pin = fmt.Sprintf(", lxd: {fingerprint: %q}", s.Identity(t).Fingerprint(t))
				} else {
					lab.WriteFile(t, filepath.Join(m.Out, "servercerts", "host.crt"), s.Identity(t).Certificate)
				}
				m.GiveConfig(t, fmt.Sprintf("joins: {default: {addresses: [%q]%s}}", s.Address, pin))
				e2e.WantFailure(t, m.Join(t, "--timeout=3s"), e2e.ExitNoToken)

				s.Trust(t, pair)
				m.Join(t).Expect(t, 0)
				e2e.WantClientWorks(t, s, m.Out)
			})
		}
	})
}

func TestDefaultFolderIsWhereTheClientReads(t *testing.T) {
	t.Parallel()
	s := e2e.SharedServer(t, lab.LXD)
	for name, c := range map[string]struct{ program, isReally, variable, want string }{
		"no client":  {want: "home/.config/lxc"},
		"lxc":        {program: "lxc", isReally: "lxc", want: "home/.config/lxc"},
		"snap":       {program: "lxc", isReally: "snap", want: "home/snap/lxd/common/config"},
		"incus":      {program: "incus", isReally: "incus", want: "home/.config/incus"},
		"LXD_CONF":   {program: "lxc", isReally: "lxc", variable: "LXD_CONF", want: "chosen"},
		"INCUS_CONF": {program: "incus", isReally: "incus", variable: "INCUS_CONF", want: "chosen"},
	} {
		t.Run(name, func(t *testing.T) {
			m, token := lab.NewMachine(t), s.Mint(t)
			m.Out = ""
			if c.program != "" {
				// Every snap's command is a link to the program named snap.
				program := lab.WriteFile(t, filepath.Join(m.Dir, "usr", c.isReally), "#!/bin/sh\n")
				lab.Must(t, os.Chmod(program, 0o755))
				lab.Must(t, os.Mkdir(filepath.Join(m.Dir, "bin"), 0o755))
				lab.Must(t, os.Symlink(program, filepath.Join(m.Dir, "bin", c.program)))
			}
			// The machine's own clients must not count.
			m.Env = []string{"PATH=" + filepath.Join(m.Dir, "bin")}
			if c.variable != "" {
				m.Env = append(m.Env, c.variable+"="+filepath.Join(m.Dir, "chosen"))
			}
			m.GiveToken(t, token.Text())
			m.Join(t).Expect(t, 0)
			e2e.WantTrusted(t, s, token, filepath.Join(m.Dir, c.want))
		})
	}
}

func giveToUser(t *testing.T, paths ...string) {
	t.Helper()
	for _, path := range paths {
		lab.Must(t, os.Lchown(path, lab.UserID, lab.UserID))
	}
}

const ownedByUser = "joins: {default: {owner: " + lab.User + "}}"

func TestOwner(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		giveToUser(t, m.Home)
		m.Out = filepath.Join(m.Home, "snap", "lxd", "common", "config")
		token := s.Mint(t)
		m.GiveToken(t, token.Text())
		m.GiveConfig(t, ownedByUser)
		m.Join(t).Expect(t, 0)
		for path, state := range e2e.Tree(t, m.Home) {
			if state.Owner != [2]uint32{lab.UserID, lab.UserID} {
				t.Errorf("%s belongs to %v", path, state.Owner)
			}
		}
		e2e.WantTrusted(t, s, token, m.Out)
	})
}

func TestOwnersLinkCannotRedirectAWrite(t *testing.T) {
	t.Parallel()
	s := e2e.SharedServer(t, lab.LXD)
	for link, target := range map[string]string{
		".config":                          "",
		".config/lxc":                      "",
		".config/lxc/servercerts":          "",
		".config/lxc/servercerts/host.crt": "config.yml",
		".config/lxc/config.yml":           "config.yml",
		".config/lxc/client.key":           "missing",
	} {
		t.Run(link, func(t *testing.T) {
			m, token := lab.NewMachine(t), s.Mint(t)
			const private = "only-root-may-read"
			guarded := filepath.Dir(lab.WriteFile(t, filepath.Join(m.Dir, "guarded", "config.yml"),
				"aliases: {a: "+private+"}\n"))
			before := e2e.Tree(t, guarded)

			m.Out = filepath.Join(m.Home, ".config", "lxc")
			path := filepath.Join(m.Home, link)
			lab.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
			lab.Must(t, os.Symlink(filepath.Join(guarded, target), path))
			giveToUser(t, slices.Collect(maps.Keys(e2e.Tree(t, m.Home)))...)
			m.GiveToken(t, token.Text())
			m.GiveConfig(t, ownedByUser)

			result := m.Join(t)
			if !maps.Equal(before, e2e.Tree(t, guarded)) {
				t.Errorf("root's folder was changed by %v", result)
			}
			for path, state := range e2e.Tree(t, m.Home) {
				if strings.Contains(state.Content, private) {
					t.Errorf("root's file was copied into %s", path)
				}
			}
			e2e.WantFailure(t, result, e2e.ExitLocal, "link")
			e2e.WantLive(t, s, token)
		})
	}
}

func TestObstaclesAreFoundBeforeSpending(t *testing.T) {
	t.Parallel()
	s := e2e.SharedServer(t, lab.LXD)
	for name, obstacle := range map[string]struct{ file, content, named string }{
		"out is a file":          {"", "", "out"},
		"servercerts is a file":  {"servercerts", "", "servercerts"},
		"config.yml is a folder": {"config.yml/inside", "", "config.yml"},
		"config.yml is not YAML": {"config.yml", "remotes: [", "config.yml"},
		"remotes is a list":      {"config.yml", "remotes: [a]", "config.yml"},
	} {
		t.Run(name, func(t *testing.T) {
			m, token := lab.NewMachine(t), s.Mint(t)
			path := lab.WriteFile(t, filepath.Join(m.Out, obstacle.file), obstacle.content)
			m.GiveToken(t, token.Text())
			e2e.WantFailure(t, m.Join(t), e2e.ExitLocal, obstacle.named)
			e2e.WantLive(t, s, token)
			if lab.ReadFile(t, path) != obstacle.content {
				t.Error("the obstacle was overwritten")
			}
		})
	}
}

func TestOrdinaryUser(t *testing.T) {
	t.Parallel()
	s, m := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t)
	token := s.Mint(t)
	path := m.GiveToken(t, token.Text())
	m.State = filepath.Join(m.Home, "state")
	giveToUser(t, m.Home, path, filepath.Dir(path))
	e2e.WantFailure(t, lab.Exec(t, lab.AsUser(m.JoinCommand())), e2e.ExitLocal, "permission denied", m.Dir)
	e2e.WantLive(t, s, token)

	m.Out = filepath.Join(m.Home, "lxc")
	lab.Exec(t, lab.AsUser(m.JoinCommand())).Expect(t, 0)
	e2e.WantTrusted(t, s, token, m.Out)
}
