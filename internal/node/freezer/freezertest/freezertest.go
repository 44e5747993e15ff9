//go:build linux

// Package freezertest gives tests a node with real cgroups, below those of the test's own process.
package freezertest

import (
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"path"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"local-path-provisioner/internal/node/freezer"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// Layout is a version of cgroups, and the driver whose names the pods have there.
type Layout struct{ V2, Systemd bool }

func (l Layout) String() string {
	return map[bool]string{false: "v1", true: "v2"}[l.V2] + " " + map[bool]string{false: "cgroupfs", true: "systemd"}[l.Systemd]
}

// Node has pods that can be frozen.
type Node struct {
	freezer.Node
	layout Layout
	root   string
}

// ownCgroup returns the directory of this process's cgroup that can freeze in that version, or "".
func ownCgroup(v2 bool) string {
	text, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		switch {
		case !v2 && fields[1] == "freezer":
			return path.Join("/sys/fs/cgroup/freezer", fields[2])
		case v2 && fields[1] == "":
			for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
				if _, err := os.Stat(mount + "/cgroup.controllers"); err == nil {
					return path.Join(mount, fields[2])
				}
			}
		}
	}
	return ""
}

// Layouts returns those that this machine has.
func Layouts() (layouts []Layout) {
	for _, v2 := range []bool{false, true} {
		if ownCgroup(v2) != "" {
			layouts = append(layouts, Layout{V2: v2}, Layout{V2: v2, Systemd: true})
		}
	}
	return layouts
}

// New skips the test if it may not make cgroups.
func New(t testing.TB, layout Layout) *Node {
	t.Helper()
	n := &Node{layout: layout, root: path.Join(ownCgroup(layout.V2), "freezertest-"+rand.Text())}
	if err := os.Mkdir(n.root, 0o755); err != nil {
		t.Skipf("no permission to make a cgroup: %v", err)
	}
	t.Cleanup(func() { tt.Must(t, os.Remove(n.root)) })
	n.Cgroups, n.Run = n.root, t.TempDir()
	if !layout.V2 {
		n.Cgroups = t.TempDir()
		tt.Must(t, os.Symlink(n.root, n.Cgroups+"/freezer"))
	}
	return n
}

// StartWatchdog runs one until stop is called, or the test ends.
func (n *Node) StartWatchdog(t testing.TB) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		if err := n.Watch(ctx, func([]string, error) {}); err != nil {
			t.Error(err)
		}
	})
	stop = func() {
		cancel()
		watching.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// Pod is the cgroup of a pod that has one container.
type Pod struct {
	UID string

	node           *Node
	dir, container string
}

// NewPod makes the cgroups. All that runs in them is killed when the test ends.
func (n *Node) NewPod(t testing.TB, uid string) *Pod {
	t.Helper()
	name := "pod" + uid
	if n.layout.Systemd {
		name = "kubepods-burstable-pod" + strings.ReplaceAll(uid, "-", "_") + ".slice"
	}
	p := &Pod{UID: uid, node: n, dir: path.Join(n.root, name), container: path.Join(n.root, name, "container")}
	tt.Must(t, os.MkdirAll(p.container, 0o755))
	t.Cleanup(func() { p.Delete(t) })
	return p
}

// Command returns one that runs in the pod.
func (p *Pod) Command(args ...string) *exec.Cmd {
	return exec.Command("sh", append([]string{"-ec", `echo $$ >"$0/cgroup.procs"; exec "$@"`, p.container}, args...)...)
}

func (p *Pod) control() (file, frozen, thawed string) {
	if p.node.layout.V2 {
		return p.dir + "/cgroup.freeze", "1", "0"
	}
	return p.dir + "/freezer.state", "FROZEN", "THAWED"
}

// Frozen reports whether the pod has been told to freeze.
func (p *Pod) Frozen() bool {
	file, _, thawed := p.control()
	state, err := os.ReadFile(file)
	return err == nil && strings.TrimSpace(string(state)) != thawed
}

// Set freezes or thaws the pod, as another program would.
func (p *Pod) Set(freeze bool) error {
	file, state, thawed := p.control()
	if !freeze {
		state = thawed
	}
	return os.WriteFile(file, []byte(state), 0)
}

// Delete kills the pod's processes, and removes its cgroups.
func (p *Pod) Delete(t testing.TB) {
	t.Helper()
	_ = p.Set(false) // It may be gone already.
	tt.Must(t, wait.PollUntilContextTimeout(context.Background(), 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		processes, _ := os.ReadFile(p.container + "/cgroup.procs")
		for text := range strings.FieldsSeq(string(processes)) {
			if pid, _ := strconv.Atoi(text); pid > 0 {
				_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended.
			}
		}
		_ = os.Remove(p.container)
		err := os.Remove(p.dir)
		return err == nil || os.IsNotExist(err), nil
	}))
}
