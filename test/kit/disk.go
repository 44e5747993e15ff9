package kit

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// fstab lists the disks that a node mounts when it boots.
const fstab = "/etc/fstab"

// Disk is a filesystem on a loop device, whose image is a file on the node's root disk.
// Its methods work whether or not the node has power.
type Disk struct {
	// Node has the disk, and mounts it at Dir.
	Node, Dir string

	env        *Env
	filesystem Filesystem
	size       string
	image      string
	attached   bool
}

// disks are those of one test. The lock covers each one's state too.
type disks struct {
	sync.Mutex
	all []*Disk
}

// AttachDisk gives a node a new disk of a size such as "200M", at a directory below Dir.
// The node mounts it again at each boot, before its kubelet starts.
func (e *Env) AttachDisk(node, dir string, filesystem Filesystem, size string) *Disk {
	e.T.Helper()
	d := &Disk{Node: node, Dir: dir, env: e, filesystem: filesystem, size: size, image: path.Join(e.Dir, e.Unique("disk"))}
	e.disks.Lock()
	defer e.disks.Unlock()
	e.Must(os.MkdirAll(DiskPath(node, dir), 0o755))
	e.disks.all = append(e.disks.all, d)
	d.format()
	d.setAttached(true)
	return d
}

// Detach unmounts the disk, and keeps it missing after a boot. Dir is then a directory of the root disk.
// As after any lazy unmount, a pod that has a part of it mounted keeps that until it ends.
func (d *Disk) Detach() {
	d.env.T.Helper()
	d.env.disks.Lock()
	defer d.env.disks.Unlock()
	d.setAttached(false)
}

// Attach brings a detached disk back with what it held. It hides what was written to Dir meanwhile.
func (d *Disk) Attach() {
	d.env.T.Helper()
	d.env.disks.Lock()
	defer d.env.disks.Unlock()
	d.setAttached(true)
}

// Destroy loses all that the disk holds for good, and attaches an empty one in its place.
func (d *Disk) Destroy() {
	d.env.T.Helper()
	d.env.disks.Lock()
	defer d.env.disks.Unlock()
	d.setAttached(false)
	d.env.Must(os.Remove(d.imagePath()))
	d.format()
	d.setAttached(true)
}

// CutPower is a PowerOff in which the nodes' Disks lose the writes that were not synced. The root disk loses none,
// since its page cache is the machine's.
func (e *Env) CutPower(nodes ...string) {
	e.T.Helper()
	e.Halt(nodes...)
	for _, node := range nodes {
		e.disturb("halt", machineOf(node))
	}
	for _, node := range nodes {
		e.cutHalted(node)
	}
}

// Halt fixes the moment of a CutPower, which must follow. It stops the nodes' processes within about a millisecond.
// Until the cut, NodePath shows their files as the processes left them.
func (e *Env) Halt(nodes ...string) {
	e.T.Helper()
	e.requireExclusive()
	for _, node := range nodes {
		e.Must(beginFreeze(node))
	}
}

func (e *Env) cutHalted(node string) {
	e.T.Helper()
	e.disks.Lock()
	defer e.disks.Unlock()
	affected := e.disksOf(node)
	for _, d := range affected {
		e.Await("a copy of the disk at "+d.Dir, func() error { return copyAtRest(d.imagePath(), d.imagePath()+".cut") })
	}
	// The mounts end with the node, and write their caches to images that are then thrown away.
	e.PowerOff(node)
	for _, d := range affected {
		e.Must(os.Rename(d.imagePath()+".cut", d.imagePath()))
	}
}

func (e *Env) disksOf(node string) []*Disk {
	return slices.DeleteFunc(slices.Clone(e.disks.all), func(d *Disk) bool { return machineOf(d.Node) != machineOf(node) })
}

func (d *Disk) imagePath() string { return DiskPath(d.Node, d.image) }

func (d *Disk) format() {
	d.env.T.Helper()
	d.env.Run("truncate", "--size", d.size, d.imagePath())
	d.env.Run(Tool("mkfs."+string(d.filesystem)), "-q", d.imagePath())
}

func (d *Disk) setAttached(attached bool) {
	e := d.env
	e.T.Helper()
	if d.attached == attached {
		return
	}
	d.attached = attached
	// Only an exclusive test can boot a node, and the file goes when that test ends.
	if e.exclusive {
		e.writeFstab(d.Node)
	}
	switch {
	case !powered(d.Node):
	case attached:
		e.OnNode(d.Node, `mkdir -p "$2"; mount -t "$3" -o loop "$1" "$2"`, d.image, d.Dir, string(d.filesystem))
	default:
		e.Unmount(d.Node, d.Dir)
	}
}

func (e *Env) writeFstab(node string) {
	e.T.Helper()
	var lines []byte
	for _, d := range e.disksOf(node) {
		if d.attached {
			lines = fmt.Appendf(lines, "%s %s %s loop,X-mount.mkdir\n", d.image, d.Dir, d.filesystem)
		}
	}
	e.Must(os.WriteFile(DiskPath(node, fstab), lines, 0o644))
}

func powered(node string) bool { return onNode(node, "true").Run() == nil }

// copyAtRest copies an image, and fails if the kernel wrote to it meanwhile: no power cut leaves such a mixture.
func copyAtRest(image, target string) error {
	before, err := writesTo(image)
	if err != nil {
		return err
	}
	if _, err := output(exec.Command("cp", "--sparse=always", image, target)); err != nil {
		return err
	}
	after, err := writesTo(image)
	if err != nil {
		return err
	}
	return Expect(slices.Equal(before, after), "the counts of its writes went from %v to %v", before, after)
}

// writesTo returns the counts of writes and discards of an image's loop devices, and fails while a request is under way.
func writesTo(image string) ([]string, error) {
	// The columns of a block device's stat file, from the kernel's Documentation/block/stat.rst.
	const writes, inFlight, discards = 4, 8, 11
	devices, err := output(exec.Command("losetup", "--associated", image, "--noheadings", "--output", "NAME"))
	if err != nil {
		return nil, err
	}
	var counts []string
	for device := range strings.FieldsSeq(devices) {
		stat, err := os.ReadFile(filepath.Join("/sys/block", filepath.Base(device), "stat"))
		if err != nil {
			return nil, err
		}
		columns := strings.Fields(string(stat))
		if columns[inFlight] != "0" {
			return nil, fmt.Errorf("%s has %s requests under way", device, columns[inFlight])
		}
		counts = append(counts, columns[writes], columns[discards])
	}
	return counts, nil
}
