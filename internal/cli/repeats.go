package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// singleValue is a flag's value that notices when the command line replaces it with another.
type singleValue struct {
	pflag.Value
	given, conflict bool
}

func (v *singleValue) Set(text string) error {
	before := v.String()
	err := v.Value.Set(text)
	v.conflict = v.conflict || v.given && before != "" && before != v.String()
	v.given = true
	return err
}

// overridable reports whether the last of several values may win. A wrapper or a unit sets a default for these,
// which its caller overrides, and nobody gives two of them in the hope of getting both.
func overridable(flag *pflag.Flag) bool {
	switch flag.Name {
	case "state-dir", "lxd-socket":
		return true
	case "restricted":
		return false
	}
	return flag.Value.Type() == "duration" || flag.Value.Type() == "bool"
}

// watchRepeats prepares the flags of a command, and of all below it, for checkRepeats.
func watchRepeats(cmd *cobra.Command) {
	watch := func(flag *pflag.Flag) {
		if _, repeatable := flag.Value.(pflag.SliceValue); !repeatable && !overridable(flag) {
			flag.Value = &singleValue{Value: flag.Value}
		}
	}
	cmd.Flags().VisitAll(watch)
	cmd.PersistentFlags().VisitAll(watch)
	for _, child := range cmd.Commands() {
		watchRepeats(child)
	}
}

// checkRepeats refuses a flag whose earlier value would be dropped. It shows no value, since one may be a secret.
func checkRepeats(cmd *cobra.Command) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if v, ok := flag.Value.(*singleValue); ok && v.conflict {
			err = fmt.Errorf("--%s takes one value, and was given different ones", flag.Name)
		}
	})
	return err
}
