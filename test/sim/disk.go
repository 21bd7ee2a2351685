package sim

import (
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tokenjoin/tokenjoin/internal/disk"
)

// content is what an fsync of a file makes durable.
type content struct {
	data  string
	mode  uint32
	owner disk.Owner
}

// node is a file or a folder.
type node struct {
	number uint64
	// content is what the cache shows, and synced what the disk certainly holds.
	content
	synced content
	// dropped is set once a failed fsync has marked the data clean without writing it. Later ones lie.
	dropped bool
	entries map[string]*node
	// earlier holds what each entry has been since the folder was synced, oldest first. Nil is no entry.
	earlier map[string][]*node

	links, opens, blocks int
	locked               bool
}

func (n *node) isFolder() bool { return n.entries != nil }

// link points an entry at child, or with nil removes it.
func (n *node) link(name string, child *node) {
	old := n.entries[name]
	n.earlier[name] = append(n.earlier[name], old)
	if old != nil {
		old.links--
		delete(n.entries, name)
	}
	if child != nil {
		child.links++
		n.entries[name] = child
	}
}

// versions lists all that an entry could be after a power cut.
func (n *node) versions(name string) []*node {
	return append(slices.Clip(n.earlier[name]), n.entries[name])
}

func (n *node) names() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(n.entries)), maps.Keys(n.earlier))
	slices.Sort(names)
	return slices.Compact(names)
}

func (n *node) sync() {
	if clear(n.earlier); !n.dropped {
		n.synced = n.content
	}
}

// drive is a file system that promises what POSIX does, and no more.
type drive struct {
	root  *node
	nodes uint64
}

func newDrive() *drive {
	d := new(drive)
	d.root = d.newNode(unix.S_IFDIR | 0o755)
	return d
}

func (d *drive) newNode(mode uint32) *node {
	d.nodes++
	n := &node{number: d.nodes, content: content{mode: mode}, synced: content{mode: mode}}
	if mode&unix.S_IFMT == unix.S_IFDIR {
		n.entries, n.earlier = map[string]*node{}, map[string][]*node{}
	}
	return n
}

// clone copies a node and all below it.
func (n *node) clone(copies map[*node]*node) *node {
	if n == nil || copies[n] != nil {
		return copies[n]
	}
	c := *n
	copies[n], c.entries, c.earlier = &c, maps.Clone(n.entries), maps.Clone(n.earlier)
	for name, child := range n.entries {
		c.entries[name] = child.clone(copies)
	}
	for name, versions := range n.earlier {
		c.earlier[name] = nil
		for _, child := range versions {
			c.earlier[name] = append(c.earlier[name], child.clone(copies))
		}
	}
	return &c
}

func parts(file string) []string { return strings.Split(file[1:], "/") }

// mkdir makes folders as most programs do, with no fsync, and returns them from the root down.
func (d *drive) mkdir(folder string) []*node {
	chain := []*node{d.root}
	for i, name := range parts(folder) {
		if chain[i].entries[name] == nil {
			chain[i].link(name, d.newNode(unix.S_IFDIR|0o755))
		}
		chain = append(chain, chain[i].entries[name])
	}
	return chain
}

// put writes a private file durably.
func (d *drive) put(file, data string) {
	d.putFile(disk.File{Path: file, Data: []byte(data), Mode: 0o600})
}

func (d *drive) putFile(f disk.File) {
	n := d.newNode(unix.S_IFREG | f.Mode)
	n.data = string(f.Data)
	n.sync()
	d.place(f.Path, n)
}

// remove removes a file durably.
func (d *drive) remove(file string) { d.place(file, nil) }

// place makes one path durable, and none of its neighbours.
func (d *drive) place(file string, n *node) {
	chain := d.mkdir(path.Dir(file))
	chain[len(chain)-1].link(path.Base(file), n)
	for i, name := range parts(file) {
		delete(chain[i].earlier, name)
	}
}

// read returns a file as the cache shows it.
func (d *drive) read(file string) string {
	n := d.root
	for _, name := range parts(file) {
		if n = n.entries[name]; n == nil {
			return absent
		}
	}
	return n.data
}

// What stands for the data of a file that is not there, and of one that may hold anything.
const (
	absent = "\x00absent"
	torn   = "\x00torn"
)

// outcomes lists everything that could be at a path if the power failed now.
func (d *drive) outcomes(file string) []content {
	var all []content
	var walk func(n *node, rest []string)
	walk = func(n *node, rest []string) {
		switch {
		case n == nil:
			all = append(all, content{data: absent})
		case len(rest) > 0:
			for _, child := range n.versions(rest[0]) {
				walk(child, rest[1:])
			}
		case n.data != n.synced.data:
			all = append(all, n.content, n.synced, content{data: torn})
		default:
			all = append(all, n.content, n.synced)
		}
	}
	walk(d.root, parts(file))
	return all
}

// certainly reports whether the file at a path would pass a test after any power cut.
func (d *drive) certainly(file string, ok func(content) bool) bool {
	return !slices.ContainsFunc(d.outcomes(file), func(c content) bool { return !ok(c) })
}

// search lists the paths that could hold text after a power cut.
func search(n *node, at, text string) (found []string) {
	if n == nil {
		return nil
	}
	if strings.Contains(n.data, text) || strings.Contains(n.synced.data, text) {
		return []string{at}
	}
	for _, name := range n.names() {
		for _, child := range n.versions(name) {
			found = append(found, search(child, at+"/"+name, text)...)
		}
	}
	return found
}

// powerCut decides the fate of each thing that is unsynced, apart from all others. With no dice, all is lost.
func (d *drive) powerCut(dice *rand.Rand) {
	roll := func(sides int) int {
		if dice == nil {
			return 0
		}
		return dice.IntN(sides)
	}
	seen := map[*node]bool{}
	var settle func(n *node)
	settle = func(n *node) {
		if seen[n] {
			n.links++
			return
		}
		seen[n] = true
		if half := len(n.data) / 2; n.data != n.synced.data {
			zeros := strings.Repeat("\x00", len(n.data))
			n.data = []string{n.synced.data, n.data, n.data[:half], zeros[:half] + n.data[half:], zeros}[roll(5)]
		}
		if roll(2) == 0 {
			n.mode, n.owner = n.synced.mode, n.synced.owner
		}
		for _, name := range n.names() {
			versions := n.versions(name)
			if n.entries[name] = versions[roll(len(versions))]; n.entries[name] == nil {
				delete(n.entries, name)
			} else {
				settle(n.entries[name])
			}
		}
		n.links, n.dropped = 1, false
		n.sync()
	}
	settle(d.root)
}
