//go:build e2e

package e2e

import (
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

func cloneOfSource(claim *corev1.PersistentVolumeClaim) {
	claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: "source"}
}

// fillVolume writes one of each thing that a copy must keep.
func fillVolume(e *kit.Env, dir string) {
	e.OnNode(kit.Node2, `cd "$1" && mkdir -m 2750 sub && head -c 1M /dev/urandom >sub/f && chown -R 7:8 sub && chmod 4755 sub/f &&
		ln sub/f hard && ln -s /nowhere soft && mkfifo pipe && truncate -s 1G sparse && echo end >>sparse && chmod 0770 . && chown 5:6 .`, dir)
	e.Must(unix.Setxattr(e.NodePath(kit.Node2, dir+"/sub/f"), "user.colour", []byte("green"), 0))
}

// describeVolume gives content and metadata, and whether the sparse file has kept its hole.
func describeVolume(e *kit.Env, dir string) string {
	colour := make([]byte, 16)
	n, err := unix.Getxattr(e.NodePath(kit.Node2, dir+"/sub/f"), "user.colour", colour)
	e.Must(err)
	return string(colour[:n]) + e.OnNode(kit.Node2, `cd "$1" && find . -printf '%p %y %m %U:%G %n %l %Ts\n' | sort | md5sum &&
		find . -maxdepth 2 -printf '%p %y %m %U:%G %l\n' | sort && md5sum sub/f && stat -c %s sparse && tail -c 4 sparse &&
		echo "hole $(($(stat -c %b sparse) < 10000))"`, dir)
}

func wantSameVolumes(e *kit.Env, got, want string) {
	e.T.Helper()
	if got != want {
		e.T.Fatalf("the clone is\n%s\nand its source\n%s", got, want)
	}
}

func TestCloneEqualsItsSourceOnItsNode(t *testing.T) {
	e := kit.Parallel(t).Install()
	e.CreateClaim("early", cloneOfSource, kit.OfClass(e.CreateClass(map[string]string{"pathPattern": byClaimName}, kit.Immediate)))
	e.AwaitEvent("early", "source does not exist")
	e.DeleteClaim("early")
	source := e.Provision("source", kit.Node2)
	fillVolume(e, kit.DirOf(source))

	e.CreateClaim("small", cloneOfSource, kit.On(kit.Node2), kit.Sized("1Mi"))
	e.CreateClaim("astray", cloneOfSource, kit.On(kit.Node1))
	patterned := kit.OfClass(e.CreateClass(map[string]string{"pathPattern": byClaimName}, kit.Immediate))
	e.WriteFile(kit.Node2, e.Base+"/"+e.Namespace+"/occupied/f", "someone's")
	e.CreateClaim("occupied", cloneOfSource, patterned)
	e.CreateClaim("copy", cloneOfSource, patterned)

	e.AwaitEvent("small", "more than the 1Mi requested")
	e.AwaitEvent("astray", "source's node, node2", "nodeSelector kubernetes.io/hostname=node2")
	awaitHandedBack(e, "astray")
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
func holdFile(e *kit.Env, file string) (release func()) {
	e.T.Helper()
	e.WriteFile(kit.Node2, file, "held")
	fd, err := unix.Open(e.NodePath(kit.Node2, file), unix.O_RDWR|unix.O_CLOEXEC, 0)
	e.Must(err)
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK)
	e.Must(err)
	return func() { e.Must(unix.Close(fd)) }
}
