//go:build lab

// Package lxd_test joins LXD and Incus, and mints and sweeps their tokens.
package lxd_test

import (
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }
