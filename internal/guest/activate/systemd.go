package activate

import (
	"context"
	"os"
	"strings"

	"github.com/coreos/go-systemd/v22/dbus"
	"github.com/coreos/go-systemd/v22/util"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// restart queues a restart of each unit, and does not wait for it. A unit may be ordered after the very
// service that this runs in, and could then never start.
func (s System) restart(ctx context.Context, units []string, ifPresent bool) error {
	if len(units) == 0 || ifPresent && (os.Geteuid() != 0 || !util.IsRunningSystemd()) {
		return nil
	}
	if !util.IsRunningSystemd() {
		return fault.New(fault.Local, "cannot restart %s: systemd is not running", strings.Join(units, ", ")).
			Next("use `run` in place of `restart` on this machine, then run again")
	}
	conn, err := connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, unit := range units {
		unit = withType(unit)
		if ifPresent {
			if state, err := conn.GetUnitPropertyContext(ctx, unit, "LoadState"); err == nil &&
				state.Value.Value() != "loaded" {
				continue
			} else if err := s.enable(ctx, conn, unit); err != nil {
				return err
			}
		}
		if _, err := conn.RestartUnitContext(ctx, unit, "replace", nil); err != nil {
			return fault.New(fault.Local, "cannot restart %s: %w", unit, err).
				Next("install the unit or correct its name, then run again")
		}
		s.Log.Info("restarting " + unit)
	}
	return nil
}

// enable has an agent start on later boots too. HashiCorp's packages leave their units disabled.
func (s System) enable(ctx context.Context, conn *dbus.Conn, unit string) error {
	state, err := conn.GetUnitPropertyContext(ctx, unit, "UnitFileState")
	if err == nil && state.Value.Value() == "disabled" {
		s.Log.Info("enabling " + unit)
		_, _, err = conn.EnableUnitFilesContext(ctx, []string{unit}, false, false)
	}
	if err != nil {
		return fault.New(fault.Local, "cannot enable %s: %w", unit, err).
			Next("enable it in the image, or name it under `restart`; then run again")
	}
	return nil
}

func connect(ctx context.Context) (*dbus.Conn, error) {
	// The private socket is there before the bus is, and on machines that have no bus.
	conn, err := dbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		if conn, err = dbus.NewSystemConnectionContext(ctx); err != nil {
			return nil, fault.New(fault.Local, "cannot reach systemd: %w", err).Next("run again as root")
		}
	}
	return conn, nil
}

// withType completes a name as systemctl does.
func withType(unit string) string {
	for _, kind := range []string{"service", "socket", "target", "timer", "path", "mount", "automount", "swap", "slice",
		"scope", "device"} {
		if strings.HasSuffix(unit, "."+kind) {
			return unit
		}
	}
	return unit + ".service"
}
