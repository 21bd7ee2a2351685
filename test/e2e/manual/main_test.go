//go:build lab

// Package manual_test runs the manual's examples, and compares its reference with the program.
package manual_test

import (
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }
