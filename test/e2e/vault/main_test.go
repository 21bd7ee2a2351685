//go:build lab

// Package vault_test joins Vault, and writes its secrets to files.
package vault_test

import (
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }
