//go:build instant

// Package instant copies busy workloads with the node's real code and real cgroups, and has each copy recover. It needs no cluster.
// Run it with `make test-instant`, which gives it each filesystem in turn as TMPDIR.
package instant

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/freezer/freezertest"
	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
	"local-path-provisioner/internal/node/instant"
	"local-path-provisioner/internal/node/quota"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

// rig is a node with one pod, and that pod's volumes.
type rig struct {
	testing.TB
	node *freezertest.Node
	pod  *freezertest.Pod
	// root is open to every user. It has the base, and each volume mounted under its name as in a container.
	root, base string
	claims     []string
	limit      time.Duration
	// subvolumes says that the volumes are those of btrfs.
	subvolumes bool
}

func newRig(t testing.TB, layout freezertest.Layout, claims ...string) *rig {
	t.Helper()
	root, err := os.MkdirTemp("", "rig")
	tt.Must(t, errors.Join(err, os.Chmod(root, 0o777)))
	t.Cleanup(func() { tt.Must(t, os.RemoveAll(root)) })
	r := &rig{TB: t, node: freezertest.New(t, layout), root: root, base: root + "/base", claims: claims, limit: storageclass.DefaultMaxPause}
	for _, claim := range claims {
		tt.Add(t, root, "base/", claim+"/")
		place, err := volumedir.At(r.base, r.base+"/"+claim)
		tt.Must(t, err)
		if r.subvolumes = quota.MakeSubvolume(place) == nil; !r.subvolumes {
			tt.Add(t, r.base, claim+"/")
		}
		tt.Must(t, errors.Join(os.Chmod(r.base+"/"+claim, 0o777), unix.Mount(r.base+"/"+claim, root+"/"+claim, "", unix.MS_BIND, "")))
		t.Cleanup(func() { tt.Must(t, unix.Unmount(root+"/"+claim, unix.MNT_DETACH)) })
	}
	r.node.StartWatchdog(t)
	r.pod = r.node.NewPod(t, "0a1b2c3d-1111-2222-3333-444455556666")
	return r
}

// run returns what a program prints.
func (r *rig) run(args ...string) string {
	r.Helper()
	command := exec.CommandContext(r.Context(), args[0], args[1:]...)
	command.Dir = r.root
	out, err := command.CombinedOutput()
	if err != nil {
		r.Fatalf("%q: %v: %s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

// start leaves a program running until the test ends.
func (r *rig) start(command *exec.Cmd) {
	r.Helper()
	command.Dir = r.root
	tt.Must(r, command.Start())
	r.Cleanup(func() { _, _ = command.Process.Kill(), command.Wait() })
}

func (r *rig) open(path string) *fstree.Dir {
	r.Helper()
	tt.Must(r, os.MkdirAll(path, 0o755))
	dir, err := fstree.Open(path)
	tt.Must(r, err)
	return dir
}

func (r *rig) pauser() instant.Pauser {
	return instant.PauserOn(r.node.Node, &wire.Pause{Pods: []string{r.pod.UID}, Limit: r.limit})
}

func (r *rig) withVolumes(use func([]*instant.Volume)) {
	r.Helper()
	var volumes []*instant.Volume
	for _, claim := range r.claims {
		place, err := volumedir.At(r.base, r.base+"/"+claim)
		tt.Must(r, err)
		v, err := instant.Open(place, claim)
		tt.Must(r, err)
		defer v.Close()
		volumes = append(volumes, v)
	}
	use(volumes)
}

// way copies each volume to the folder of its name in another.
type way struct {
	name string
	copy func(r *rig, volumes []*instant.Volume, to string) wire.Moment
}

func (r *rig) ways() []way {
	ways := []way{
		{"a staged export", func(r *rig, volumes []*instant.Volume, to string) wire.Moment {
			return r.export(instant.Stage, volumes, to)
		}},
		{"a clone on the node", (*rig).cloneHere},
		{"a clone over a connection", (*rig).cloneAway},
	}
	if r.subvolumes {
		ways = append(ways, way{"an export of snapshots", func(r *rig, volumes []*instant.Volume, to string) wire.Moment {
			return r.export(instant.Snapshot, volumes, to)
		}})
	}
	return ways
}

// viewer is instant.Stage or instant.Snapshot.
type viewer func([]*instant.Volume, instant.Pauser) (*instant.View, error)

func (r *rig) export(viewOf viewer, volumes []*instant.Volume, to string) wire.Moment {
	view, err := viewOf(volumes, r.pauser())
	tt.Must(r, err)
	defer view.Close()
	for i, v := range volumes {
		target := r.open(filepath.Join(to, v.PV))
		defer target.Close()
		out, in := io.Pipe()
		go func() {
			_, _, err := transfer.WriteTar(in, view.Trees[i], wire.ExportHeader{})
			_ = in.CloseWithError(errors.Join(err, transfer.EndTar(in)))
		}()
		_, err := transfer.ReadTar(out, target, 1<<40)
		tt.Must(r, err)
	}
	moment, err := view.Conclude(nil)
	tt.Must(r, err)
	return moment
}

func (r *rig) cloneHere(volumes []*instant.Volume, to string) wire.Moment {
	folder := r.open(to)
	defer folder.Close()
	var copies []instant.Copy
	for _, v := range volumes {
		target, manifest := r.open(filepath.Join(to, v.PV)), transfer.NewManifest(folder, nil)
		defer target.Close()
		defer manifest.Forget()
		mirror, err := transfer.NewMirror(v.Tree, target, v.Size, manifest, new(transfer.Counters))
		tt.Must(r, err)
		copies = append(copies, instant.Local{Mirror: mirror})
	}
	moment, err := instant.Take(copies, r.pauser())
	tt.Must(r, err)
	return moment
}

// connect returns a source whose receiver writes to a folder. end hangs up.
func (r *rig) connect(to string, count *transfer.Counters) (source *transfer.Source, end func()) {
	near, far := net.Pipe()
	target, received := r.open(to), make(chan error, 1)
	go func() {
		defer target.Close()
		_, err := transfer.Receive(target, far, transfer.Hooks{})
		received <- err
	}()
	source = transfer.NewSource(near, 0, count)
	return source, func() {
		source.Manifest.Forget()
		tt.Must(r, errors.Join(source.End(nil), <-received))
	}
}

func (r *rig) cloneAway(volumes []*instant.Volume, to string) wire.Moment {
	var copies []instant.Copy
	for _, v := range volumes {
		source, end := r.connect(filepath.Join(to, v.PV), new(transfer.Counters))
		defer end()
		copies = append(copies, instant.NewRemote(v, source, source.Pass))
	}
	moment, err := instant.Take(copies, r.pauser())
	tt.Must(r, err)
	return moment
}
