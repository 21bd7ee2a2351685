// Package join is the engine. It owns the order of the steps, the lock and the journal, and knows no protocol:
//
//	find -> prepare -> redeem -> install -> settle -> erase -> activate
//
// Waiting out a failure and running again after a crash are the same thing here: both start a new attempt
// from what the journal says.
package join

import (
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// Engine joins this machine to servers.
type Engine struct {
	FS      *disk.FS
	Journal journal.Store
	// Sources are searched in this order, and config from a later one overrides that from an earlier.
	Sources   []Source
	Targets   []Target
	Activator Activator
	// Log takes progress and warnings.
	Log *slog.Logger

	warned sync.Map
}

// Request is what the user asked for.
type Request struct {
	// Names limits the work to these joins.
	Names []string
	// Config comes ahead of any that the sources hold.
	Config []config.Document
	// Token, Out and Addresses override the config.
	Token     *config.Place
	Out       string
	Addresses []string
	// Timeout bounds all waiting. With zero, each join gets one attempt.
	Timeout time.Duration
	// IfPresent makes a missing token neither an error nor a reason to wait.
	IfPresent bool
	// Refresh has the remote sources asked even by a machine that has joined.
	Refresh bool
}

// Schema is the config language that this engine's sources and targets make up.
func (e *Engine) Schema() config.Schema {
	schema := config.Schema{Sources: map[string]func(string) error{}, Targets: map[string]func() config.Options{}}
	schema.Settings = map[string]config.Options{}
	for _, s := range e.Sources {
		schema.Sources[s.Kind()] = s.CheckKey
		if remote, ok := s.(Remote); ok {
			schema.Settings[s.Kind()] = remote.NewSettings()
		}
	}
	for _, t := range e.Targets {
		schema.Targets[t.Kind()] = t.NewOptions
	}
	return schema
}

func (e *Engine) source(kind string) (Source, error) { return byKind(e.Sources, "source", kind) }

func (e *Engine) target(kind string) (Target, error) { return byKind(e.Targets, "target", kind) }

func byKind[T interface{ Kind() string }](all []T, what, kind string) (T, error) {
	for _, one := range all {
		if one.Kind() == kind {
			return one, nil
		}
	}
	var none T
	return none, fault.New(fault.Local, "the journal names the %s %q, which this tokenjoin lacks", what, kind).Next("upgrade tokenjoin")
}

// at says where an error arose, and keeps its class and hint.
func at(where any, err error) error { return fmt.Errorf("%v: %w", where, err) }
