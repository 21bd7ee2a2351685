//go:build lab

// Package e2e holds what the packages under it share. They run the real binary as a user would, against real servers
// in the lab. Each of them has a lab of its own, and starts a shared server when a test first asks for it.
package e2e
