package cloudconfig

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/userdata"
)

// supply is user-data or vendor-data, by the names that cloud-init gives it.
type supply struct{ setting, seed, raw, rendered string }

// searchCloudInit lets user-data override vendor-data and turn it off, as cloud-init does.
func (s *Source) searchCloudInit(ctx context.Context) (found source.Findings, err error) {
	// Only the link says which instance this is. The other folders beside its target are of machines that this
	// one was copied from.
	instance, _ := filepath.EvalSymlinks(s.path(libDir, "instance"))
	var disabled []string
	for _, kind := range []supply{
		{"", "user-data", "user-data.txt", "cloud-config.txt"},
		{"vendor_data2", "", "vendor-data2.txt", "vendor2-cloud-config.txt"},
		{"vendor_data", "vendor-data", "vendor-data.txt", "vendor-cloud-config.txt"},
	} {
		if slices.Contains(disabled, kind.setting) {
			continue
		}
		stronger := found.Configs
		found.Configs = nil
		off, err := s.searchSupply(ctx, &found, kind, instance)
		if err != nil {
			return source.Findings{}, err
		}
		disabled = append(disabled, off...)
		found.Configs = append(found.Configs, stronger...)
	}
	found.Ignored = append(found.Ignored, s.systemBlocks()...)
	return found, nil
}

// searchSupply reads a supply as it came, and then what cloud-init has fetched and rendered of it.
func (s *Source) searchSupply(
	ctx context.Context, found *source.Findings, kind supply, instance string,
) (disabled []string, err error) {
	var unfetched, unrendered []string
	spellings, rendered := config.Spellings{}, filepath.Join(instance, kind.rendered)
	for paths := s.files(kind, instance); len(paths) > 0; paths = paths[1:] {
		path := paths[0]
		content, err := s.readWith(ctx, path, userdata.Options{Spellings: spellings, Rendered: path == rendered})
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission):
			continue // they are root's, and a user may have a token of their own
		case errors.Is(err, userdata.ErrForeign), errors.Is(err, disk.ErrNotRegular):
			found.Ignored = append(found.Ignored, err.Error())
		case err != nil:
			return nil, err
		}
		name := filepath.Base(path)
		if name == kind.raw+".i" {
			unfetched = nil
		}
		if path == rendered {
			content.Ignored = nil // they were noted in the user's own text
			if len(content.Configs) > 0 {
				unrendered = nil
			}
		}
		add(found, path, content)
		disabled = append(disabled, content.Disabled...)
		unfetched, unrendered = append(unfetched, content.Unfetched...), append(unrendered, content.Unrendered...)
		switch {
		case content.Includes && name == kind.raw:
			paths = append(paths, path+".i")
		case !content.Templates || !strings.HasPrefix(name, kind.raw):
		case !s.mixesMachines(kind, content):
			paths = append(paths, rendered)
		case len(unrendered) > 0:
			unrendered = append(unrendered, rendered+": cloud-init has merged parts for other launch indexes into it")
		}
	}
	found.Ignored = slices.Concat(found.Ignored, unfetched, unrendered)
	return disabled, nil
}

// mixesMachines reports whether cloud-init's rendered copy may hold another machine's block. cloud-init filters
// only user-data by launch index, and only on some platforms.
func (s *Source) mixesMachines(kind supply, content userdata.Found) bool {
	if !content.Others {
		return false
	}
	_, applied := s.launchIndex()
	return content.Unfiltered || !applied || kind.setting != ""
}

// files lists where a supply lies as it came.
func (s *Source) files(kind supply, instance string) (paths []string) {
	if kind.seed != "" {
		paths = []string{s.path(libDir, "seed/nocloud", kind.seed), s.path(libDir, "seed/nocloud-net", kind.seed)}
	}
	if instance != "" {
		paths = append(paths, filepath.Join(instance, kind.raw))
	}
	return paths
}

// systemBlocks describes the blocks in cloud-init's own config, where tokenjoin reads none.
func (s *Source) systemBlocks() (ignored []string) {
	paths, _ := filepath.Glob(s.path("/etc/cloud/cloud.cfg.d/*.cfg"))
	for _, path := range append(paths, s.path("/etc/cloud/cloud.cfg")) {
		data, _ := s.fs.Read(path, config.MaxSize)
		// An empty block serves to turn cloud-init's module on.
		if block, _ := config.FindBlock(config.Document{Data: blockText(data)}); block != nil &&
			(len(block.Tokens) > 0 || block.Config.HasSettings()) {
			ignored = append(ignored, path+": a `tokenjoin:` block goes in user-data or vendor-data")
		}
	}
	return ignored
}

// blockText spares the parsing of a file that has no block.
func blockText(data []byte) []byte {
	if !userdata.HasBlock(string(data)) {
		return nil
	}
	return data
}
