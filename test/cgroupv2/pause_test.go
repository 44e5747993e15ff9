//go:build cgroupv2

package cgroupv2

import (
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

func TestCopiesOfABusyVolumeAreOfOneInstant(t *testing.T) {
	e, file := withGuest(t).InstallWithPauses(), t.TempDir()+"/db.tar"
	pod := startCounter(e, guest)

	wantPhrase(e, admin(e, "export", claim, "--file", file, "--require-consistent"), "its workload was paused for")
	wantOneInstantIn(e, file)

	clone := e.Provision("clone", other, kit.Sized("100Mi"), func(clone *corev1.PersistentVolumeClaim) {
		clone.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: claim}
	})
	t.Log(e.AwaitEvent("clone", "Normal Copied").Message)
	wantPhrase(e, clone.Annotations[volume.AnnCopy], string(wire.Paused))
	wantOneInstantAt(e, other, kit.DirOf(clone))

	if now := awaitCountingOn(e, guest); kit.ReadyContainer(*now) != kit.ReadyContainer(*pod) {
		t.Error("the workload has restarted")
	}
}

func TestPauseHoldsUntilItsEndAndNoLonger(t *testing.T) {
	e, file := withGuest(t).InstallWithPauses(kit.WithoutLeaderElection()), t.TempDir()+"/db.tar"
	pod := startCounter(e, guest)
	cgroup, dir := cgroupOf(e, pod), volumeDir(e)
	// The workload changes this file too, so each pause lasts long enough to be caught.
	e.OnNode(guest, `yes | head -c 48M >"$1.part"; chmod 666 "$1.part"; mv "$1.part" "$1"`, dir+"/large")

	e.Part("systemd reloads and changes the slice, and an exec waits", func() {
		export, helper := catchExport(e, cgroup, file)
		count := countAt(e, guest, dir)
		e.OnNode(guest, `systemctl daemon-reload; systemctl set-property --runtime "$1" CPUWeight=50`, sliceOf(pod))
		waiting := startExec(e, cgroup)
		wantFrozen(e, cgroup)
		e.OnNode(guest, `kill -CONT "$1"`, helper)
		e.Must(waiting.Wait())
		e.Must(export.Wait())
		if copied := wantOneInstantIn(e, file); copied != count {
			e.T.Errorf("the workload stood at %d, and the copy has %d", count, copied)
		}
		awaitCountingOn(e, guest)
		e.AwaitNoHelpers()
	})
	e.Part("the helper's process is killed", func() {
		export, process := catchExport(e, cgroup, file)
		helper := e.AwaitHelper("export", corev1.PodRunning)
		// Without the command, no other helper comes.
		e.Must(export.Process.Kill())
		e.OnNode(guest, `kill -KILL "$1"`, process)
		awaitCountingOn(e, guest)
		wantPhrase(e, e.Kubectl("logs", "-n", e.System, helper.Name, "-c", "volume-watchdog"), "thawed what a lost helper had frozen")
		e.Kubectl("delete", "pod", "-n", e.System, helper.Name)
		e.AwaitNoHelpers()
	})
	e.Part("the helper's whole pod is lost", func() {
		export, _ := catchExport(e, cgroup, file)
		helper := e.AwaitHelper("export", corev1.PodRunning)
		e.Must(export.Process.Kill())
		e.KillController()
		e.OnNode(guest, `echo 1 >"$1/cgroup.kill"`, cgroupOf(e, helper))
		e.Kubectl("delete", "pod", "-n", e.System, helper.Name)
		wantFrozen(e, cgroup)
		e.StartController()
		awaitCountingOn(e, guest)
	})
}

// catchExport starts an export, and stops its helper while that has the cgroup frozen. It returns the ID of the helper's process.
func catchExport(e *kit.Env, cgroup, file string) (export *exec.Cmd, helper string) {
	e.T.Helper()
	export = e.Command(kit.Binary(), adminArgs(e, "export", claim, "--file", file, "--require-consistent")...)
	start(e, export)
	// Whoever pauses holds the lock of the node's record.
	const stop = `mkdir -p "${2%/*}"; touch "$2"; inode=$(stat --format %i "$2")
		until grep -qx 'frozen 1' "$1/cgroup.events"; do sleep 0.05; done
		helper=$(awk -v inode="$inode" '$2 == "FLOCK" && $6 ~ ":" inode "$" {print $5}' /proc/locks)
		kill -STOP "$helper"; echo "$helper"`
	helper = e.OnNode(guest, `timeout 180 sh -ec "$1" sh "$2" "$3"`, stop, cgroup, wire.RunDir+"/pause")
	wantFrozen(e, cgroup)
	return export, strings.TrimSpace(helper)
}

// startExec returns a `kubectl exec` in the frozen workload, once its process has entered the cgroup.
func startExec(e *kit.Env, cgroup string) *exec.Cmd {
	e.T.Helper()
	before := read(e, guest, cgroup+"/pids.current")
	command := e.Command("kubectl", "exec", "--namespace", e.Namespace, counter, "--", "true")
	start(e, command)
	e.Await("the exec to enter the pod", func() error {
		return kit.Expect(read(e, guest, cgroup+"/pids.current") != before, "it has no new process")
	})
	return command
}

// start runs a command until the end of the test at most.
func start(e *kit.Env, command *exec.Cmd) {
	e.T.Helper()
	command.Stderr = e.T.Output()
	e.Must(command.Start())
	e.T.Cleanup(func() {
		// The test may have done either already.
		_ = command.Process.Kill()
		_ = command.Wait()
	})
}

func wantFrozen(e *kit.Env, cgroup string) {
	e.T.Helper()
	if events := read(e, guest, cgroup+"/cgroup.events"); !strings.Contains(events, "frozen 1") {
		e.T.Fatalf("the workload is not frozen: its cgroup says %q", events)
	}
}

// wantOneInstantIn is wantOneInstant for the files in an export.
func wantOneInstantIn(e *kit.Env, archive string) int {
	e.T.Helper()
	return wantOneInstant(e, e.Run("tar", "-xOf", archive, "./first"), e.Run("tar", "-xOf", archive, "./second"))
}
