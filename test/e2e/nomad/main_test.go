//go:build lab

// Package nomad_test joins Nomad.
package nomad_test

import (
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }
