//go:build lab

package tofu_test

import (
	"encoding/json"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// The state is one that a released provider wrote, against servers that are gone. It is never made anew.
func TestStoredStateOpensWhole(t *testing.T) {
	t.Parallel()
	f, state := lab.NewTofu(t), lab.ReadFile(t, "testdata/state-1/state.json")
	f.Write(t, "%s", lab.ReadFile(t, "testdata/state-1/resources.tf"))
	lab.WriteFile(t, filepath.Join(f.Dir, "terraform.tfstate"), state)
	f.Plan(t, "-refresh=false", "-out=plan").Expect(t, noChanges)

	var plan struct {
		Changes []struct {
			Address string
			Change  struct{ After map[string]any }
		} `json:"resource_changes"`
	}
	lab.Must(t, json.Unmarshal([]byte(f.Run(t, "show", "-json", "plan").Expect(t, 0).Stdout), &plan))
	planned := map[string]map[string]any{}
	for _, c := range plan.Changes {
		planned[c.Address] = c.Change.After
	}
	var stored struct {
		Resources []struct {
			Type, Name string
			Instances  []struct{ Attributes map[string]any }
		}
	}
	lab.Must(t, json.Unmarshal([]byte(state), &stored))
	if len(stored.Resources) != 4 {
		t.Fatalf("the state has %d resources", len(stored.Resources))
	}
	for _, r := range stored.Resources {
		address := r.Type + "." + r.Name
		for name, want := range r.Instances[0].Attributes {
			if got, ok := planned[address][name]; !ok || !reflect.DeepEqual(got, want) {
				t.Errorf("%s.%s was %v, and is %v", address, name, want, got)
			}
		}
	}
}
