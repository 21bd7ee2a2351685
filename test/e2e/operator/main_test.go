//go:build lab

// Package operator_test covers bootstrap, and mint, wait and sweep for Consul, Vault and Nomad.
package operator_test

import (
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }
