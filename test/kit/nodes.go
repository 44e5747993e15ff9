package kit

import (
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// The cluster's nodes. Controllers run on Node1, so tests disturb Node2.
const (
	Node1 = "node1"
	Node2 = "node2"
)

// aliases maps the name under which a node has rejoined to the one that test/cluster knows.
var aliases sync.Map

func machineOf(node string) string {
	if machine, ok := aliases.Load(node); ok {
		return machine.(string)
	}
	return node
}

// Nodes returns the names of all nodes, of which CLUSTER_NODES may have asked for more than two.
func Nodes() []string { return machines() }

func machines() []string {
	folders, _ := filepath.Glob(filepath.Join(cluster.state, "nodes", "*"))
	for i, folder := range folders {
		folders[i] = filepath.Base(folder)
	}
	return folders
}

func onNode(node, shell string, args ...string) *exec.Cmd {
	return exec.Command(script(), append([]string{"on", machineOf(node), "sh", "-ec", shell, "sh"}, args...)...)
}

// OnNode runs a script that must succeed on a node, as root, with args as $1 and so on. It returns the output.
func (e *Env) OnNode(node, shell string, args ...string) string {
	e.T.Helper()
	stdout, err := output(onNode(node, shell, args...))
	e.Must(err)
	return stdout
}

// NodePath returns where this process finds a node's file, for use with package os. Links to absolute
// paths do not resolve through it. While the node has no power, it leads to the node's root disk.
func (e *Env) NodePath(node, file string) string {
	recorded, _ := os.ReadFile(filepath.Join(cluster.state, "pids", machineOf(node)))
	pid, _, _ := strings.Cut(string(recorded), " ")
	root := filepath.Join("/proc", pid, "root")
	if _, err := os.Stat(filepath.Join(root, "cluster")); err != nil {
		return DiskPath(node, file)
	}
	return filepath.Join(root, file)
}

// DiskPath is NodePath for a file on a node's root disk. It stays right across a power cut.
func DiskPath(node, file string) string {
	return filepath.Join(cluster.state, "nodes", machineOf(node), "root", file)
}

// Network returns the path of a node's network namespace.
func Network(node string) string {
	return "/run/netns/" + filepath.Base(cluster.state) + "-" + machineOf(node)
}

// SharedPath returns where this process finds a file below Shared, whichever nodes have power.
func SharedPath(file string) string { return filepath.Join(cluster.state, file) }

// FileInfo describes a file on a node.
type FileInfo struct {
	// Perm is as chmod takes it, such as 0o2775.
	Perm, UID, GID uint32
	Type           fs.FileMode
}

// Stat describes a node's file, which must exist. It does not follow a link.
func (e *Env) Stat(node, file string) FileInfo {
	e.T.Helper()
	info, err := os.Lstat(e.NodePath(node, file))
	e.Must(err)
	stat := info.Sys().(*syscall.Stat_t)
	return FileInfo{Perm: uint32(stat.Mode) & 0o7777, UID: stat.Uid, GID: stat.Gid, Type: info.Mode().Type()} //nolint:unconvert // Mode is narrower on macOS.
}

// Exists says whether a node has a file.
func (e *Env) Exists(node, file string) bool {
	e.T.Helper()
	_, err := os.Lstat(e.NodePath(node, file))
	if !os.IsNotExist(err) {
		e.Must(err)
	}
	return err == nil
}

// AwaitRemoved awaits the removal of a node's file.
func (e *Env) AwaitRemoved(node, file string) {
	e.T.Helper()
	e.Await(file+" to go from "+node, func() error { return Expect(!e.Exists(node, file), "it still exists") })
}

// List returns the sorted names in a node's directory, and none if it is missing.
func (e *Env) List(node, dir string) []string {
	e.T.Helper()
	entries, err := os.ReadDir(e.NodePath(node, dir))
	if !os.IsNotExist(err) {
		e.Must(err)
	}
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// ReadFile returns the text of a node's file.
func (e *Env) ReadFile(node, file string) string {
	e.T.Helper()
	content, err := os.ReadFile(e.NodePath(node, file))
	e.Must(err)
	return string(content)
}

// WriteFile writes a node's file, and makes its parents.
func (e *Env) WriteFile(node, file, text string) {
	e.T.Helper()
	e.Must(os.MkdirAll(e.NodePath(node, path.Dir(file)), 0o755))
	e.Must(os.WriteFile(e.NodePath(node, file), []byte(text), 0o644))
}

// Filesystem is a kind of disk.
type Filesystem string

// The filesystems that MountDisk makes. Btrfs needs at least 128M, and XFS 300M.
const (
	Btrfs Filesystem = "btrfs"
	Ext4  Filesystem = "ext4"
	Tmpfs Filesystem = "tmpfs"
	XFS   Filesystem = "xfs"
)

// MountDisk mounts a new filesystem of a size such as "200M" on a node, at a directory below Dir.
// It lasts until the test ends or the node loses power.
func (e *Env) MountDisk(node, dir string, filesystem Filesystem, size string) {
	e.T.Helper()
	if filesystem == Tmpfs {
		e.OnNode(node, `mkdir -p "$1"; mount -t tmpfs -o "size=$2,mode=755" tmpfs "$1"`, dir, size)
		return
	}
	e.OnNode(node, `mkdir -p "$1"; truncate -s "$2" "$3"; "mkfs.$4" -q "$3"; mount -o loop "$3" "$1"; rm "$3"`,
		dir, size, path.Join("/tmp", e.Unique("disk")), string(filesystem))
}

// MountLargeDisk is MountDisk for a benchmark: the machine does not cache the disk's data a second time.
func (e *Env) MountLargeDisk(node, dir string, filesystem Filesystem, size string) {
	e.T.Helper()
	e.OnNode(node, `mkdir -p "$1"; truncate -s "$2" "$3"; "mkfs.$4" -q "$3"; device=$(losetup --find --show --direct-io=on "$3"); rm "$3"
		mount "$device" "$1"; losetup --detach "$device"`, dir, size, path.Join("/tmp", e.Unique("disk")), string(filesystem))
}

// BindMount mounts one of a node's directories at another below Dir, and makes both.
func (e *Env) BindMount(node, source, target string) {
	e.T.Helper()
	e.OnNode(node, `mkdir -p "$1" "$2"; mount --bind "$1" "$2"`, source, target)
}

// Unmount undoes MountDisk or BindMount.
func (e *Env) Unmount(node, dir string) {
	e.T.Helper()
	e.OnNode(node, `umount --lazy "$1"`, dir)
}
