package activate

import "context"

// Rerun queues a restart of a unit that is in the given state. The units that require it go on running, which
// they would not after a plain restart.
func Rerun(ctx context.Context, unit, state string) error {
	conn, err := connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	property, err := conn.GetUnitPropertyContext(ctx, unit, "ActiveState")
	if err != nil {
		return err
	}
	if property.Value.Value() == state {
		_, err = conn.RestartUnitContext(ctx, unit, "ignore-requirements", nil)
	}
	return err
}
