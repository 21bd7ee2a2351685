package credfolder

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

// Paths lists the files that a join may write in dir. The environment file comes last.
func Paths(dir string) (paths []string) {
	for _, name := range []string{DropIn, TokenFile, DataFile, CAFile, EnvFile} {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}

// Marked finds the folders whose environment file says that a join wrote it: among usual, the default folders and
// those that joins name.
func Marked(fs *disk.FS, joins config.Config, usual ...string) (folders []*Folder) {
	dirs := slices.Clone(usual)
	names, _ := fs.List(Default("")) // a user who may not look there has nothing there
	for _, name := range names {
		dirs = append(dirs, Default(name))
	}
	for _, spec := range joins {
		if spec.Out != "" {
			dirs = append(dirs, spec.Out)
		}
	}
	slices.Sort(dirs)
	name := regexp.MustCompile(`for the join ([\w-]+),`)
	for _, dir := range slices.Compact(dirs) {
		env, _ := fs.Read(filepath.Join(dir, EnvFile), config.MaxSize)
		if match := name.FindSubmatch(env); match != nil {
			if f := (&Folder{FS: fs, Dir: dir, join: string(match[1])}); f.marked() {
				folders = append(folders, f)
			}
		}
	}
	return folders
}

// Orphan describes a marked folder, with more files that go with it. The drop-in follows those, as it leads to them.
func (f *Folder) Orphan(more ...string) target.Orphan {
	own := Paths(f.Dir)
	files := slices.Concat(more, own[:len(own)-1])
	return target.Orphan{Join: f.join, Files: files, Proof: f.Secret(EnvFile, f.mark())}
}

// Agent describes the agent that a marked folder configures.
type Agent struct {
	// Client is set only in Nomad's drop-in, and AutoConfig only in Consul's.
	Client     any    `json:"client"`
	AutoConfig any    `json:"auto_config"`
	DataDir    string `json:"data_dir"`
	// Spec is the join's settings as far as they are still known.
	Spec config.Join `json:"-"`
}

// Agent reads the drop-in, and reports false if there is none.
func (f *Folder) Agent(joins config.Config) (agent Agent, ok bool) {
	data, _ := f.FS.Read(f.Path(DropIn), config.MaxSize)
	agent.Spec, _ = joins.Find(f.join)
	agent.Spec.Out, agent.Spec.Owner = f.Dir, ""
	ok = json.Unmarshal(data, &agent) == nil
	return agent, ok
}
