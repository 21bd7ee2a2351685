//go:build lab

// Package sources_test covers where a machine finds its token and its config, and how it erases the token.
package sources_test

import (
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }
