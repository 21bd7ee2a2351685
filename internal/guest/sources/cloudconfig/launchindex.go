package cloudconfig

import (
	"encoding/json"
	"fmt"

	"gopkg.in/yaml.v3"

	"github.com/tokenjoin/tokenjoin/internal/config"
)

// launchIndex returns this machine's launch index from cloud-init's metadata, or "". It also reports whether
// cloud-init itself goes by it, which it does not on OpenStack.
func (s *Source) launchIndex() (index string, applied bool) {
	var candidates []any
	if data, err := s.fs.Read(s.path(runDir, "instance-data.json"), maxCache); err == nil {
		var instance struct{ DS map[string]any }
		_ = json.Unmarshal(data, &instance) // a damaged file tells nothing
		candidates = []any{instance.DS["meta_data"], instance.DS["meta-data"], instance.DS["metadata"]}
	} else {
		for _, seed := range []string{"seed/nocloud", "seed/nocloud-net"} {
			data, _ := s.fs.Read(s.path(libDir, seed, "meta-data"), config.MaxSize)
			candidates = append(candidates, string(data))
		}
	}
	for _, candidate := range candidates {
		metadata, _ := candidate.(map[string]any)
		// LXD's and a seed's are YAML text.
		if text, ok := candidate.(string); ok && len(text) <= config.MaxSize {
			_ = yaml.Unmarshal([]byte(text), &metadata)
		}
		for _, key := range []string{"launch-index", "ami-launch-index", "ami_launch_index", "launch_index"} {
			if value := metadata[key]; value != nil {
				return fmt.Sprint(value), key != "launch_index"
			}
		}
	}
	return "", false
}
