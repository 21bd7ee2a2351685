//go:build lab

// Package life_test covers what follows a join: renewing, leaving, old and damaged journals, and the search for leaks.
package life_test

import (
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }
