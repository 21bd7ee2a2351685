package lab

import "flag"

var fullSize bool

func addSizeFlag() {
	flag.BoolVar(&fullSize, "lab.full", false, "run races and kills at their full size, as make soak-servers does")
}

// FullSize reports whether the tests were given -lab.full.
func FullSize() bool { return fullSize }

// Size returns quick, or at full size, full.
func Size[V any](quick, full V) V {
	if fullSize {
		return full
	}
	return quick
}
