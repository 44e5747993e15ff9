//go:build e2e

package e2e

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

// changeInodeFlags adds flags to a node's file, and returns all that it then has.
func changeInodeFlags(e *kit.Env, node, path string, add uint32) uint32 {
	e.T.Helper()
	file, err := os.Open(e.NodePath(node, path))
	e.Must(err)
	defer file.Close()
	flags, err := unix.IoctlGetUint32(int(file.Fd()), unix.FS_IOC_GETFLAGS)
	e.Must(err)
	if add != 0 {
		e.Must(unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, int(flags|add)))
	}
	return flags | add
}

func TestClonesAndMovesKeepNoCOWAndPreallocationAndReportTheRest(t *testing.T) {
	const noCOW, immutable = 0x800000, 0x10
	e := kit.Parallel(t)
	e.MountDisk(kit.Node1, e.Base, kit.Btrfs, "200M")
	e.MountDisk(kit.Node2, e.Base, kit.Btrfs, "200M")
	dir := kit.DirOf(e.InstallWithMoves().Provision("source", kit.Node2, kit.Sized("20Mi")))
	e.OnNode(kit.Node2, `cd "$1"; mkdir db; echo old >db/plain; echo rows >late; echo x >fixed; fallocate -l 8M reserved`, dir)
	changeInodeFlags(e, kit.Node2, dir+"/db", noCOW)
	changeInodeFlags(e, kit.Node2, dir+"/fixed", immutable)
	e.WriteFile(kit.Node2, dir+"/db/table", "rows")

	wantNoCOW := map[string]bool{"db": true, "db/table": true, "db/plain": false, "late": false}
	check := func(claim, node string) {
		copied := kit.DirOf(e.AwaitBound(claim))
		for name, want := range wantNoCOW {
			if got := changeInodeFlags(e, node, copied+"/"+name, 0)&noCOW != 0; got != want {
				e.T.Errorf("%s is NOCOW: %t", name, got)
			}
		}
		wantText(e, "the MiB of the preallocated file", e.OnNode(node, `du -m "$1/reserved" | cut -f1`, copied), "8")
		wantFile(e, node, copied+"/db/table", "rows")
		if !e.T.Failed() {
			e.AwaitEvent(claim, "Warning AttributesDropped", "the copy lacks the immutable flag (chattr +i) of 1 file")
		}
	}
	for claim, node := range map[string]string{"near": kit.Node2, "far": kit.Node1} {
		e.CreateClaim(claim, cloneOfSource, kit.On(node), kit.Sized("20Mi"))
		e.Part("clone "+claim, func() { check(claim, node) })
	}

	e.Part("move", func() {
		e.StartPod("user", "source", kit.AsRoot)
		adminWant(e, 0, moveArgs(e, "source", "--to-node", kit.Node1, "--no-evict", "--no-wait"))
		e.AwaitEvent("source", "MoveDelayed", "/user has not ended")
		// The target has this file already, and only an empty one can become NOCOW.
		e.OnNode(kit.Node2, `cd "$1"; cat late >db/new; mv db/new late`, dir)
		wantNoCOW["late"] = true
		e.DeletePod("user")
		e.AwaitEvent("source", "Normal Moved")
		check("source", kit.Node1)
	})
}

func TestMoveNeedsOnlyTheSpaceOfItsResult(t *testing.T) {
	e := kit.Parallel(t).InstallWithMoves()
	e.MountDisk(kit.Node1, e.Base, kit.Tmpfs, "64M")
	dir := kit.DirOf(e.Provision("db", kit.Node2, kit.Sized("48Mi")))
	e.OnNode(kit.Node2, `mkdir "$1/data" "$1/wal"; head -c 40M /dev/urandom >"$1/wal/N"`, dir)
	pod := e.NewPod("db", "db", `trap 'if [ -e /data/wal/N ]; then mv /data/wal/N /data/data/M; fi; exit' TERM; while true; do sleep 0.2; done`, kit.AsRoot)
	pod.Spec.TerminationGracePeriodSeconds = new(int64(60))
	e.Apply(e.NewStatefulSet(map[string]string{"app": "db"}, pod))
	e.AwaitRunning("db-0")
	want := strings.TrimSpace(e.OnNode(kit.Node2, `sha256sum <"$1/wal/N"`, dir))

	adminWant(e, 0, moveArgs(e, "db", "--to-node", kit.Node1, "--yes"), "is now at")
	wantText(e, "the moved data", e.OnNode(kit.Node1, `sha256sum <"$1/data/M"`, dir), want)
	wantText(e, "the delays", e.Kubectl("get", "events", "--field-selector=reason=MoveDelayed", "-o=jsonpath={.items[*].message}"), "")
}

func TestHelpersThatShareTheirNodesNetworkDoNotCollide(t *testing.T) {
	e := kit.Parallel(t).InstallWithMoves(kit.WithEnv("ALLOW_UNSAFE_HELPER_POD_TEMPLATE", "true"),
		kit.WithConfig("helperPod.yaml", editedTemplate(func(spec *corev1.PodSpec) { spec.HostNetwork = true })))
	for _, claim := range []string{"db", "wal", "other"} {
		e.CreateClaim(claim, kit.On(kit.Node2))
	}
	for _, claim := range []string{"db", "wal", "other"} {
		e.WriteFile(kit.Node2, kit.DirOf(e.AwaitBound(claim))+"/f", claim)
	}
	e.Part("move", func() {
		e.Apply(e.NewStatefulSet(map[string]string{"app": "db"}, e.NewPod("db", "db", kit.Idle, kit.Mount("wal", "/wal"))))
		e.AwaitRunning("db-0")
		adminWant(e, 0, moveArgs(e, "db", "--to-node", kit.Node1, "--yes"))
		for _, claim := range []string{"db", "wal"} {
			wantFile(e, kit.Node1, kit.DirOf(e.AwaitBound(claim))+"/f", claim)
		}
	})
	e.Part("export", func() {
		e.CreatePod("squatter", "", "exec nc -ll -p 7443 -e true", kit.ScheduledOn(kit.Node2), func(pod *corev1.Pod) { pod.Spec.HostNetwork = true })
		e.Await("the port to be taken", func() error {
			return kit.Expect(e.OnNode(kit.Node2, `cat /proc/net/tcp /proc/net/tcp6 | grep ':1D13 [0:]* 0A' || true`) != "", "it is free")
		})
		file := e.T.TempDir() + "/other.tar"
		adminWant(e, 0, inNamespace(e, "export", "other", "--file", file))
		wantText(e, "the exported file", e.Run("tar", "-xOf", file, "./f"), "other")
	})
}
