//go:build lab

// Package consul_test joins Consul.
package consul_test

import (
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestMain(m *testing.M) {
	e2e.SharedConsulServers = 3
	lab.Main(m)
}
