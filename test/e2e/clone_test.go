//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

func cloneOfSource(claim *corev1.PersistentVolumeClaim) {
	cloneOf("source")(claim)
}

// fillVolume writes one of each thing that a copy must keep.
func fillVolume(e *kit.Env, dir string) {
	e.OnNode(kit.Node2, `cd "$1" && mkdir -m 2750 sub && head -c 1M /dev/urandom >sub/f && chown -R 7:8 sub && chmod 4755 sub/f &&
		ln sub/f hard && ln -s /nowhere soft && mkfifo pipe && truncate -s 1G sparse && echo end >>sparse && chmod 0770 . && chown 5:6 .`, dir)
	e.Must(unix.Setxattr(e.NodePath(kit.Node2, dir+"/sub/f"), "user.colour", []byte("green"), 0))
}

// describeVolume gives content and metadata, and whether the sparse file has kept its hole.
func describeVolume(e *kit.Env, dir string) string { return describeOn(e, kit.Node2, dir) }

func describeOn(e *kit.Env, node, dir string) string {
	colour := make([]byte, 16)
	n, err := unix.Getxattr(e.NodePath(node, dir+"/sub/f"), "user.colour", colour)
	e.Must(err)
	return string(colour[:n]) + e.OnNode(node, `cd "$1" && find . -printf '%p %y %m %U:%G %n %l %Ts\n' | sort | md5sum &&
		find . -maxdepth 2 -printf '%p %y %m %U:%G %l\n' | sort && md5sum sub/f && stat -c %s sparse && tail -c 4 sparse &&
		echo "hole $(($(stat -c %b sparse) < 10000))"`, dir)
}

func wantSameVolumes(e *kit.Env, got, want string) {
	e.T.Helper()
	if got != want {
		e.T.Fatalf("the clone is\n%s\nand its source\n%s", got, want)
	}
}

func TestCloneEqualsItsSourceOnEitherNode(t *testing.T) {
	e := kit.Parallel(t).Install()
	e.CreateClaim("early", cloneOfSource, kit.OfClass(e.CreateClass(map[string]string{"pathPattern": byClaimName}, kit.Immediate)))
	e.AwaitEvent("early", "source does not exist")
	e.DeleteClaim("early")
	source := e.Provision("source", kit.Node2)
	fillVolume(e, kit.DirOf(source))

	e.CreateClaim("waiting", cloneOfSource)
	e.AwaitEvent("waiting", "Normal CloneWaiting: nothing is copied yet")
	e.CreateClaim("small", cloneOfSource, kit.On(kit.Node2), kit.Sized("1Mi"))
	e.CreateClaim("elsewhere", cloneOfSource, kit.On(kit.Node1))
	patterned := kit.OfClass(e.CreateClass(map[string]string{"pathPattern": byClaimName}, kit.Immediate))
	e.WriteFile(kit.Node2, e.Base+"/"+e.Namespace+"/occupied/f", "someone's")
	e.CreateClaim("occupied", cloneOfSource, patterned)
	e.CreateClaim("copy", cloneOfSource, patterned)

	e.AwaitEvent("small", "more than the 1Mi requested")
	wantSameVolumes(e, describeOn(e, kit.Node1, kit.DirOf(e.AwaitBound("elsewhere"))), describeVolume(e, kit.DirOf(source)))
	pv := e.AwaitBound("copy")
	wantText(e, "the clone's node", kit.NodeOf(pv), kit.Node2)
	wantSameVolumes(e, describeVolume(e, kit.DirOf(pv)), describeVolume(e, kit.DirOf(source)))

	e.AwaitEvent("occupied", "Warning", "prepare failed")
	e.DeleteClaim("occupied")
	e.AwaitNoHelpers()
	wantFile(e, kit.Node2, e.Base+"/"+e.Namespace+"/occupied/f", "someone's")
}

func TestInterruptedCloneEndsWholeAndKeepsItsSource(t *testing.T) {
	e := kit.Parallel(t)
	e.Install(kit.WithoutLeaderElection(), withTimeout(e, 2))
	source := e.Provision("source", kit.Node2)
	fillVolume(e, kit.DirOf(source))
	// A copy that opens this file waits for as long as the test holds a lease on it.
	release := holdFile(e, kit.DirOf(source)+"/held")
	want := describeVolume(e, kit.DirOf(source))

	claim := e.CreateClaim("copy", cloneOfSource, kit.On(kit.Node2))
	e.AwaitEvent("copy", "Normal Copying")
	e.DeleteClaim("source")
	e.AwaitEvent(source.Name, "is being copied to "+pvNameOf(claim))
	wantPending(e, "copy")

	e.KillController()
	e.Signal(e.AwaitHelper("create", corev1.PodRunning), "SIGKILL")
	e.AwaitHelper("create", corev1.PodFailed)
	e.WriteFile(kit.Node2, usualDir(e, claim)+"/half-written", "junk")
	release()
	e.StartController()

	wantSameVolumes(e, describeVolume(e, kit.DirOf(e.AwaitBound("copy"))), want)
	e.AwaitPVGone(source.Name)
}

func TestUnfinishedCloneOfADeletedClaimIsRemoved(t *testing.T) {
	e := kit.Parallel(t).Install()
	source := e.Provision("source", kit.Node2)
	defer holdFile(e, kit.DirOf(source)+"/held")()
	claim := e.CreateClaim("copy", cloneOfSource, kit.On(kit.Node2))
	e.AwaitEvent("copy", "Normal Copying")
	e.WriteFile(kit.Node2, usualDir(e, claim)+"/half-written", "junk")
	e.DeleteClaim("copy")
	e.AwaitRemoved(kit.Node2, usualDir(e, claim))
	e.AwaitNoHelpers()
}

// holdFile makes a file on node2 that nobody can open until release, or until the kernel's 45 s of patience end.
func holdFile(e *kit.Env, file string) (release func()) { return holdFileOn(e, kit.Node2, file) }

func holdFileOn(e *kit.Env, node, file string) (release func()) {
	e.T.Helper()
	e.WriteFile(node, file, "held")
	fd, err := unix.Open(e.NodePath(node, file), unix.O_RDWR|unix.O_CLOEXEC, 0)
	e.Must(err)
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK)
	e.Must(err)
	return func() { e.Must(unix.Close(fd)) }
}

func cloneOf(source string) kit.ClaimOption {
	return func(claim *corev1.PersistentVolumeClaim) {
		claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: source}
	}
}

func TestWaitingCloneKeepsItsSource(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithoutLeaderElection(), kit.WithConfig("setup", createLine+"case $VOL_DIR in *_ahead) "+gateLine+"esac"))
	e.CreateClaim("other", kit.On(kit.Node2))
	source := e.Provision("source", kit.Node2)
	e.AwaitBound("other")
	e.WriteFile(kit.Node2, kit.DirOf(source)+"/f", "data")
	awaitFile(e, usualDir(e, e.CreateClaim("ahead", cloneOf("other"), kit.On(kit.Node2))))
	e.CreateClaim("copy", cloneOfSource, kit.On(kit.Node2))
	e.CreateClaim("unscheduled", cloneOfSource)
	e.DeleteClaim("source")
	e.AwaitEvent(source.Name, "waits to become a copy")
	e.AwaitEvent("copy", "Normal Queued", "another copy")

	// Neither a restart nor a new claim with the source's name changes what is copied.
	e.KillController()
	e.StartController()
	e.Provision("source", kit.Node2)
	openGate(e, kit.Node2)
	wantFile(e, kit.Node2, kit.DirOf(e.AwaitBound("copy"))+"/f", "data")
	wantFile(e, kit.Node2, kit.DirOf(source)+"/f", "data")
	e.DeleteClaim("unscheduled")
	e.AwaitPVGone(source.Name)
}

func TestSourceOfARunningCopyIsNoOrphanAndFailsTheCopyIfItVanishes(t *testing.T) {
	e := kit.Parallel(t).Install()
	source := e.Provision("source", kit.Node2, kit.OfClass(e.CreateClass(nil, kit.Retain)))
	e.WriteFile(kit.Node2, kit.DirOf(source)+"/later/f", "data")
	release := holdFile(e, kit.DirOf(source)+"/held")
	claim := e.CreateClaim("copy", cloneOfSource, kit.On(kit.Node2))
	e.AwaitEvent("copy", "Normal Copying")
	e.DeleteClaim("source")
	deletePV(e, source.Name)
	e.AwaitPVGone(source.Name)
	if result := admin(e, "", "orphans", "remove", kit.DirOf(source), "--yes"); !strings.Contains(result.Stderr, "is being copied to "+pvNameOf(claim)) {
		t.Errorf("the removal said: %s", result.Output())
	}

	e.OnNode(kit.Node2, `rm -rf "$1"`, kit.DirOf(source))
	release()
	e.AwaitEvent("copy", "Warning", "the source was removed during the copy")
	wantPending(e, "copy")
	wantNoVolumes(e, usualDir(e, claim))
}

func TestCopyThatLostItsHelperStartsOverAndIsNotInherited(t *testing.T) {
	t.Parallel()
	for _, next := range []string{"the same clone", "a plain claim"} {
		t.Run(next, func(t *testing.T) {
			e := kit.Parallel(t).Install(kit.WithoutLeaderElection())
			source, class, dir := e.Provision("source", kit.Node2), withPattern(e, byClaimName), e.Base+"/"+e.Namespace+"/copy"
			release := holdFile(e, kit.DirOf(source)+"/held")
			e.CreateClaim("copy", cloneOfSource, kit.On(kit.Node2), class)
			e.AwaitEvent("copy", "Normal Copying")
			// As when the provisioner's namespace is deleted, the controller and its helper go together.
			e.KillController()
			e.Kubectl("-n", e.System, "delete", "pods", "--selector", kit.ActionLabel)
			e.WriteFile(kit.Node2, dir+"/part", "junk")
			release()

			want := "held"
			if next == "a plain claim" {
				e.DeleteClaim("copy")
				e.AwaitClaimGone("copy")
				e.CreateClaim("copy", kit.On(kit.Node2), class)
				want = ""
			}
			e.StartController()
			pv := e.AwaitBound("copy")
			wantText(e, "what the volume holds", strings.Join(e.List(kit.Node2, dir), " "), want)
			deleteVolume(e, kit.Node2, pv)
		})
	}
}

func TestCloneThatCannotFitLeavesTheDiskItsSpace(t *testing.T) {
	e := kit.Parallel(t).Install()
	e.MountDisk(kit.Node2, e.Base, kit.Tmpfs, "40M")
	source := e.Provision("source", kit.Node2)
	e.OnNode(kit.Node2, `head -c 28M /dev/zero >"$1/f"`, kit.DirOf(source))
	claim := e.CreateClaim("copy", cloneOfSource, kit.On(kit.Node2))
	e.AwaitEvent("copy", "Warning", "the copy needs 28 MiB, and 12 MiB are free")
	wantText(e, "the bytes of the copy", e.OnNode(kit.Node2, `du -s "$1" | cut -f1`, usualDir(e, claim)), "0")
	e.OnNode(kit.Node2, `truncate -s 8M "$1/f"`, kit.DirOf(source))
	e.AwaitBound("copy")
}

func TestCloneThatSharesBlocksNeedsNoSpace(t *testing.T) {
	e := kit.Parallel(t).Install()
	e.MountDisk(kit.Node2, e.Base, kit.Btrfs, "256M")
	source := e.Provision("source", kit.Node2)
	e.OnNode(kit.Node2, `head -c 100M /dev/zero >"$1/f" && sync -f "$1" && [ "$(df -m --output=avail "$1" | tail -1)" -lt 100 ]`, kit.DirOf(source))
	pv := e.Provision("copy", kit.Node2, cloneOfSource)
	e.OnNode(kit.Node2, `cmp "$1/f" "$2/f"`, kit.DirOf(source), kit.DirOf(pv))
}

func TestCloneToAnotherNodeResumesAndKeepsItsSource(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithoutLeaderElection())
	source := e.Provision("source", kit.Node2)
	fillVolume(e, kit.DirOf(source))
	release := holdFile(e, kit.DirOf(source)+"/zz-held")
	want := describeVolume(e, kit.DirOf(source))

	claim := e.CreateClaim("copy", cloneOfSource, kit.On(kit.Node1))
	e.AwaitEvent("copy", "Normal Copying", "from node2 to node1")
	for _, pod := range e.Helpers() {
		if text := kit.JSON(pod); strings.Contains(text, "PRIVATE") {
			t.Errorf("a pod holds a key: %s", text)
		}
	}
	e.DeleteClaim("source")
	e.AwaitEvent(source.Name, "is being copied to "+pvNameOf(claim))
	e.KillController()
	e.Signal(e.AwaitHelper("send", corev1.PodRunning), "SIGKILL")
	e.AwaitHelper("create", corev1.PodFailed)
	if !e.Exists(kit.Node1, usualDir(e, claim)+"/hard") {
		t.Error("what had arrived was thrown away")
	}
	release()
	e.StartController()

	wantSameVolumes(e, describeOn(e, kit.Node1, kit.DirOf(e.AwaitBound("copy"))), want)
	e.AwaitPVGone(source.Name)
	e.AwaitNoHelpers()
}

func TestCloneToAFullDiskOfAnotherNodeIsNotStarted(t *testing.T) {
	e := kit.Parallel(t).Install()
	e.MountDisk(kit.Node1, e.Base, kit.Tmpfs, "8M")
	source := e.Provision("source", kit.Node2)
	e.OnNode(kit.Node2, `head -c 12M /dev/zero >"$1/f"`, kit.DirOf(source))
	claim := e.CreateClaim("copy", cloneOfSource, kit.On(kit.Node1))
	e.AwaitEvent("copy", "Warning", "the copy needs 12 MiB")
	e.DeleteClaim("copy")
	e.AwaitRemoved(kit.Node1, usualDir(e, claim))
	e.AwaitNoHelpers()
}
