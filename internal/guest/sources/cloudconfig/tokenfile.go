package cloudconfig

import (
	"context"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/userdata"
)

// EraseWrapped serves the sources of token files. If the file holds a cloud-config or mint's JSON, it overwrites
// the spent token and keeps the rest. For any other file it does nothing, and reports false.
func EraseWrapped(ctx context.Context, fs *disk.FS, e source.Erasure) (wrapped bool, err error) {
	data, _ := fs.Read(e.Key, source.MaxToken) // the caller reports a file that cannot be read
	if _, wrapped, _ = userdata.Unwrap(string(data)); !wrapped {
		return false, nil
	}
	if err := New(fs, "/", nil).Erase(ctx, e); err != nil {
		return true, err
	}
	data, err = fs.ReadIfPresent(e.Key, source.MaxToken)
	if token, _, _ := userdata.Unwrap(string(data)); token != "" && e.Spent(token) {
		return true, errSpelling()
	}
	return true, err
}
