//go:build linux

package simulation

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"local-path-provisioner/internal/api/wire"
)

// disk is what a base path can show: its data disk or, while that is not mounted, the folder of the root disk under it.
type disk struct {
	machine *machine
	base    string
	// aside is where its folder lies while the base path shows the other.
	aside            string
	shown, destroyed bool
	// copies is what it held at the last scan. A destroyed disk keeps its last.
	copies []*volumeCopy
	// snapshots holds, by ID, the folders that its store had at the last scan.
	snapshots map[string]*snapshotFolder
}

// mountPoint is a base path with its two disks.
type mountPoint struct{ data, under *disk }

// place is a directory as a PV names it.
type place struct{ node, path string }

func (p place) String() string { return p.node + ":" + p.path }

// volumeCopy is a directory of a volume, which is known by the claim in its name.
type volumeCopy struct {
	place
	disk    *disk
	claim   string
	content history
	// byKubelet says that the kubelet made the directory, in place of one that was missing.
	byKubelet bool
}

// logFile is the one file of a volume.
const logFile = "log"

var claimInName = regexp.MustCompile(`_` + tenant + `_(c\d+)`)

func (d *disk) folder() string {
	if d.shown {
		return d.machine.root + d.base
	}
	return d.aside
}

func (d *disk) state() string {
	switch {
	case d.destroyed:
		return "destroyed"
	case !d.shown:
		return "not mounted"
	}
	return "mounted"
}

// show moves the folder, which need not exist, to the base path or away from it.
func (d *disk) show(shown bool) {
	from := d.folder()
	d.shown = shown
	d.machine.check(unlessMissing(syscall.Rename(from, d.folder())))
}

func (p mountPoint) mount(mounted bool) {
	switch {
	case mounted && !p.data.shown:
		p.under.show(false)
		p.data.show(true)
	case !mounted && p.data.shown:
		p.data.show(false)
		p.under.show(true)
	}
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (d *disk) scan() {
	if d.destroyed {
		return
	}
	d.copies = nil
	d.scanFolder("")
	d.scanSnapshots()
}

func (d *disk) scanFolder(folder string) {
	entries, err := os.ReadDir(path.Join(d.folder(), folder))
	d.machine.check(unlessMissing(err))
	for _, entry := range entries {
		dir := path.Join(folder, entry.Name())
		if dir == wire.ArchiveDir {
			d.scanFolder(dir)
		}
		claim := claimInName.FindStringSubmatch(entry.Name())
		if claim == nil {
			continue
		}
		local := path.Join(d.folder(), dir)
		content, err := os.ReadFile(path.Join(local, logFile))
		d.machine.check(unlessMissing(err))
		d.copies = append(d.copies, &volumeCopy{
			place: place{d.machine.name, path.Join(d.base, dir)}, disk: d, claim: claim[1],
			content: history(content), byKubelet: d.machine.noteBirth(local).byKubelet,
		})
	}
}

func (c *volumeCopy) metadata() (found []wire.Metadata) {
	files, _ := filepath.Glob(path.Join(c.disk.folder(), wire.MetadataDir, strings.TrimPrefix(c.path, c.disk.base), "*.json"))
	for _, file := range files {
		var metadata wire.Metadata
		text, err := os.ReadFile(file)
		c.disk.machine.check(errors.Join(err, json.Unmarshal(text, &metadata)))
		found = append(found, metadata)
	}
	return found
}

// whole is false if the copy's metadata file says that no pass into it has ended, so that nobody can know what it lacks.
func (c *volumeCopy) whole() bool { return !slices.ContainsFunc(c.metadata(), wire.Metadata.Partial) }

func (c *volumeCopy) isSyncedStandby() bool {
	return slices.ContainsFunc(c.metadata(), func(m wire.Metadata) bool { return m.Role == wire.Standby && m.Sync != "" })
}

func (c *volumeCopy) folder() string {
	return path.Join(c.disk.folder(), strings.TrimPrefix(c.path, c.disk.base))
}

func (c *volumeCopy) archived() bool { return path.Base(path.Dir(c.path)) == wire.ArchiveDir }
