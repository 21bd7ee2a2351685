package config_test

import (
	"errors"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/config"
)

func TestModeNeverGivesOthersMoreThanTheOwner(t *testing.T) {
	const refused = 0
	for mode, want := range map[string]uint32{
		"640": 0o640, "0640": 0o640, "400": 0o400, "0755": 0o755,
		"416": refused, "420": refused, "256": refused, "0044": refused, "0601": refused,
	} {
		text := "joins: {a: {files: [{path: /f, template: x, mode: " + mode + "}]}}"
		joins, err := config.Load(config.Schema{}, config.Document{Data: []byte(text)})
		if errors.Is(err, config.ErrInvalid) != (want == refused) ||
			err == nil && joins[0].Files[0].Permissions() != want {
			t.Errorf("%s: got %+v, %v", mode, joins, err)
		}
	}
}
