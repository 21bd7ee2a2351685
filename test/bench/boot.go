package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// joinUnit is a path from the top of the repository, where `make bench` runs.
const joinUnit = "packaging/systemd/tokenjoin.service"

const (
	cloudInitLog = "/var/log/cloud-init.log"
	logLine      = "2026-01-01 00:00:01,234 - util.py[DEBUG]: Reading from /var/lib/cloud/instance/obj.pkl (quiet=False)\n"
)

// bootScenarios time the unit's own command line, with every folder at its default.
func bootScenarios() []scenario {
	const peer = "an empty static Go program"
	runEmpty := func(t lab.T) float64 { return wallTime(t, exec.Command(built(t, "empty"))) }
	row := func(name string, ours sample) scenario {
		return scenario{name: name, unit: "ms", ours: ours, peer: runEmpty, peerName: peer, goal: 5}
	}
	const idle, joined = "no token", "default: already joined (lxd)"
	return []scenario{
		row("boot-no-token", boot(idle)),
		row("boot-joined", boot(joined, firstBoot)),
		row("boot-no-token-cloud-init", boot(idle, cloudInitFiles)),
		row("boot-joined-cloud-init", boot(joined, cloudInitFiles, firstBoot)),
		{name: "boot-large-logs", unit: "ms", ours: boot(joined, cloudInitFiles, largeLogs, firstBoot),
			peer: runEmpty, peerName: peer, goal: 2.5},
		{name: "boot-memory", unit: "MiB", ours: measured(peakMemory, joined, cloudInitFiles, largeLogs, firstBoot),
			peer: func(lab.T) float64 { return 20 }, peerName: "the limit", goal: 1},
	}
}

func boot(status string, setUp ...func(lab.T, *lab.Machine)) sample {
	return measured(wallTime, status, setUp...)
}

// measured sets a machine up once, and proves that its unit then connects nowhere and writes nothing.
func measured(measure func(lab.T, *exec.Cmd) float64, status string, setUp ...func(lab.T, *lab.Machine)) sample {
	var m *lab.Machine
	return func(t lab.T) float64 {
		if m == nil {
			for _, path := range []string{
				journal.DefaultDir, "/var/lib/cloud", "/run/cloud-init", cloudInitLog, cloudInitLog + ".1",
			} {
				lab.Must(t, os.RemoveAll(path))
			}
			m = lab.NewMachine(t)
			for _, step := range setUp {
				step(t, m)
			}
			systemd := m.Supervise(t)
			run := lab.Trace{}.Run(t, m.UnitCommand(t, joinUnit))
			run.Expect(t, 0)
			heard := systemd.Heard(t)
			if !slices.Equal(heard, []string{"STATUS=" + status, "READY=1"}) || len(run.Steps) != run.Count("send") ||
				run.Count("send") > len(heard) {
				t.Fatalf("want only a word to systemd, and it heard %q from the steps %v of %v", heard, run.Steps,
					run.Result)
			}
		}
		return measure(t, m.UnitCommand(t, joinUnit))
	}
}

// firstBoot leaves the server running, so that a connection would succeed if one were tried.
func firstBoot(t lab.T, m *lab.Machine) {
	lab.WriteFile(t, "/etc/tokenjoin/token", lab.StartServer(t, lab.LXD).Mint(t).Text())
	run := lab.Trace{}.Run(t, m.UnitCommand(t, joinUnit))
	if run.Expect(t, 0); run.Count("connect") == 0 {
		t.Fatalf("the trace missed the connection of %v", run.Result)
	}
}

// cloudInitFiles stands in for what cloud-init leaves: user-data to parse, and caches and a log to search.
func cloudInitFiles(t lab.T, _ *lab.Machine) {
	const instance = "/var/lib/cloud/instances/first"
	fill := func(path, line string, size int) {
		lab.WriteFile(t, path, strings.Repeat(line, size/len(line)))
	}
	for _, name := range []string{"user-data.txt", "user-data.txt.i", "cloud-config.txt"} {
		lab.WriteFile(t, instance+"/"+name, "#cloud-config\npackages: [curl]\nruncmd:\n  - [systemctl, start, nginx]\n")
	}
	for i := range 25 {
		lab.WriteFile(t, fmt.Sprintf("%s/sem/config_%d", instance, i), "412: 1700000000.5\n")
	}
	for _, path := range []string{instance + "/obj.pkl", "/run/cloud-init/instance-data.json",
		"/run/cloud-init/instance-data-sensitive.json"} {
		fill(path, `  "local_hostname": "web1", "public_ssh_keys": [],`+"\n", 10<<10)
	}
	fill(cloudInitLog, logLine, 200<<10)
	lab.Must(t, os.Symlink(instance, "/var/lib/cloud/instance"))
}

// largeLogs makes 100 MB of them, most of it in the log that is being written.
func largeLogs(t lab.T, _ *lab.Machine) {
	lab.WriteFile(t, cloudInitLog, strings.Repeat(logLine, 70e6/len(logLine)))
	lab.WriteFile(t, cloudInitLog+".1", strings.Repeat(logLine, 30e6/len(logLine)))
}
