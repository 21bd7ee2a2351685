package lab

import "flag"

var fullSize bool

func addSizeFlag() {
	flag.BoolVar(&fullSize, "lab.full", false, "run races and kills at their full size, as make soak-servers does")
}

// Size returns quick, or with the flag -lab.full, full.
func Size[V any](quick, full V) V {
	if fullSize {
		return full
	}
	return quick
}
