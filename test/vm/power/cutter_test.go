//go:build vm

package power_test

import (
	"encoding/json"
	"log"
	"os"
	"os/exec"
	"strconv"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// cutterMain runs in the guest. It stops a command dead after so many steps, or never for 0, and prints the trace.
func cutterMain(steps string, command []string) {
	t := cutter{}
	after, err := strconv.Atoi(steps)
	lab.Must(t, err)
	// The tracer keeps the command's output in the lab's folder. Here that must be in memory.
	lab.Must(t, os.MkdirAll("/run/cutter/work", 0o700))
	lab.Must(t, os.Setenv("TOKENJOIN_LAB_ROOT", "/run/cutter"))
	run := lab.Trace{KillAfter: after}.Run(t, exec.Command(command[0], command[1:]...))
	lab.Must(t, json.NewEncoder(os.Stdout).Encode(run))
}

type cutter struct{}

func (cutter) Helper()                           {}
func (cutter) Cleanup(func())                    {}
func (cutter) Fatalf(format string, args ...any) { log.Fatalf(format, args...) }
