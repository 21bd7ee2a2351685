//go:build lab

// Package faults_test strikes joins with kills, full disks and outages.
package faults_test

import (
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }
