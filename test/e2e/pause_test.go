//go:build e2e

package e2e

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

// pausing lets one test at a time pause pods. A node has one pause at a time, and any install's helper would thaw what another's has left.
var pausing sync.Mutex

func withPauses(t *testing.T) *kit.Env {
	t.Helper()
	e := kit.Parallel(t)
	pausing.Lock()
	t.Cleanup(func() {
		defer pausing.Unlock()
		if e.Client != nil && !t.Failed() {
			e.AwaitNoHelpers()
		}
	})
	return e
}

// counting appends a line to one file and then to another, so at any instant the first has as many as the second, or one more.
const counting = `trap 'exit 0' TERM; while :; do echo >>/data/first; echo >>/data/second; usleep 2000; done`

// startCounting returns a pod that counts on the claim "db", whose directory also has the file "held".
func startCounting(e *kit.Env, options ...kit.PodOption) (pod *corev1.Pod, dir string) {
	e.T.Helper()
	dir = kit.DirOf(e.AwaitBound("db"))
	e.WriteFile(kit.Node2, dir+"/held", "held")
	e.CreatePod("counter", "db", counting, options...)
	pod = e.AwaitRunning("counter")
	awaitCounting(e, dir)
	return pod, dir
}

func awaitCounting(e *kit.Env, dir string) {
	e.T.Helper()
	size := func() int64 {
		info, err := os.Stat(e.NodePath(kit.Node2, dir+"/second"))
		if err != nil {
			return 0
		}
		return info.Size()
	}
	before := size()
	e.Await("the pod to count on", func() error { return kit.Expect(size() > before, "it stands at %d", before) })
}

func wantCounted(e *kit.Env, first, second string) {
	e.T.Helper()
	if ahead := len(first) - len(second); len(second) == 0 || ahead < 0 || ahead > 1 {
		e.T.Errorf("the first file has %d lines, and the second %d", len(first), len(second))
	}
}

func exportInBackground(e *kit.Env, file string) (begin func(), wait func() kit.Result) {
	result := make(chan kit.Result, 1)
	begin = func() { go func() { result <- admin(e, "", inNamespace(e, "export", "db", "--file", file)...) }() }
	return begin, func() kit.Result {
		got := <-result
		e.T.Log(got.Output())
		return got
	}
}

func TestCloneAndExportOfABusyVolumeAreOfOneInstant(t *testing.T) {
	t.Parallel()
	for filesystem, offer := range map[kit.Filesystem]string{kit.Ext4: "pauses that grow with the changed files", kit.XFS: "instant copies: they share blocks"} {
		t.Run(string(filesystem), func(t *testing.T) {
			e, file := withPauses(t).InstallWithPauses(), t.TempDir()+"/db.tar"
			e.MountDisk(kit.Node2, e.Base, filesystem, "320M")
			e.Provision("db", kit.Node2, kit.Annotated(wire.AnnMaxPause, "30s"))
			pod, _ := startCounting(e)
			for _, node := range []string{kit.Node1, kit.Node2} {
				e.CreateClaim("on-"+node, cloneOf("db"), kit.On(node))
			}
			adminWant(e, 0, inNamespace(e, "export", "db", "--file", file, "--require-consistent"), "its workload was paused for")
			wantCounted(e, e.Run("tar", "-xOf", file, "./first"), e.Run("tar", "-xOf", file, "./second"))
			for _, node := range []string{kit.Node1, kit.Node2} {
				clone := e.AwaitBound("on-" + node)
				e.AwaitEvent("on-"+node, "Normal Copied", "its workload was paused for")
				wantText(e, "the clone's consistency", clone.Annotations[volume.AnnCopy], string(wire.Paused))
				wantCounted(e, e.ReadFile(node, kit.DirOf(clone)+"/first"), e.ReadFile(node, kit.DirOf(clone)+"/second"))
			}
			if now := e.AwaitRunning("counter"); e.Frozen(pod) || now.Status.ContainerStatuses[0].RestartCount > 0 || e.Exists(kit.Node2, e.Base+"/"+snapshotDir) {
				t.Error("the pod is frozen or has restarted, or something stays aside")
			}
			adminWant(e, 0, []string{"doctor", "--node", kit.Node2}, offer)
		})
	}
}

func TestCopyThatGetsNoPauseSaysWhyAndWhatToChange(t *testing.T) {
	e, file := withPauses(t).InstallWithPauses(), t.TempDir()+"/db.tar"
	e.MountDisk(kit.Node2, e.Base, kit.Ext4, "64M")
	never := e.CreateClass(nil, func(class *storagev1.StorageClass) { class.Annotations[wire.AnnMaxPause] = "0" })
	e.Provision("db", kit.Node2, kit.OfClass(never))
	_, dir := startCounting(e)
	export := inNamespace(e, "export", "db", "--file", file)

	e.Part("forbidden by the class", func() {
		e.CreateClaim("clone", cloneOf("db"), kit.On(kit.Node1))
		adminWant(e, 0, export, "may be inconsistent", "forbids a pause")
		e.AwaitEvent("clone", "Warning InconsistentCopy", wire.AnnMaxPause)
	})
	e.Part("no time", func() {
		annotateClaim(e, "db", wire.AnnMaxPause, "2")
		adminWant(e, 1, export, "give a time with its unit")
	})
	e.Part("too short", func() {
		annotateClaim(e, "db", wire.AnnMaxPause, "1us")
		adminWant(e, 1, append(export, "--require-consistent"), "raise the annotation "+wire.AnnMaxPause)
		awaitCounting(e, dir)
	})
	e.Part("a full disk", func() {
		annotateClaim(e, "db", wire.AnnMaxPause, "30s")
		e.OnNode(kit.Node2, `fallocate -l $(($(stat -f -c '%a * %S' "$1") - 2000000)) "$1/filler"`, e.Base)
		adminWant(e, 0, export, "may be inconsistent", "too little free space")
		awaitCounting(e, dir)
		e.DeletePod("counter")
		e.OnNode(kit.Node2, `! cat /dev/zero >>"$1/filler" 2>/dev/null`, e.Base)
		adminWant(e, 0, append(export, "--require-consistent"), "no file changed")
	})
}

func TestWorkloadIsNeverLeftFrozen(t *testing.T) {
	e, file := withPauses(t).InstallWithPauses(kit.WithoutLeaderElection()), t.TempDir()+"/db.tar"
	e.MountDisk(kit.Node2, e.Base, kit.Ext4, "64M")
	e.Provision("db", kit.Node2, kit.Annotated(wire.AnnMaxPause, "5m"))
	pod, dir := startCounting(e, func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(60)) })
	awaitNothingAside := func() { e.AwaitRemoved(kit.Node2, e.Base+"/"+snapshotDir) }
	startExport := func() (release func(), process *os.Process) {
		command := e.Command(kit.Binary(), inNamespace(e, "export", "db", "--file", file, "--provisioner-name", e.Provisioner)...)
		release = e.CatchPause(pod, dir+"/held", func() { e.Must(command.Start()) })
		go command.Wait() //nolint:errcheck // It is killed.
		return release, command.Process
	}

	e.Part("the helper's process is killed", func() {
		release, command := startExport()
		defer release()
		helper := e.AwaitHelper("export", corev1.PodRunning)
		// Without the command, no other helper comes.
		e.Must(command.Kill())
		e.Signal(helper, "SIGKILL")
		awaitCounting(e, dir)
		if log := e.Kubectl("logs", "-n", e.System, helper.Name, "-c", "volume-watchdog"); !strings.Contains(log, "thawed what a lost helper had frozen") {
			t.Errorf("the watchdog says %q", log)
		}
		e.Kubectl("delete", "pod", "-n", e.System, helper.Name)
		adminWant(e, 0, []string{"disks", "--node", kit.Node2}, "ASIDE")
	})
	e.Part("its pod and the controller are lost", func() {
		release, command := startExport()
		defer release()
		helper := e.AwaitHelper("export", corev1.PodRunning)
		e.Must(command.Kill())
		e.KillController()
		e.KillContainers(helper)
		e.Kubectl("delete", "pod", "-n", e.System, helper.Name)
		if !kit.Resident() && !e.Frozen(pod) {
			t.Error("something has thawed the pod, so this shows nothing")
		}
		e.StartController()
		awaitCounting(e, dir)
		awaitNothingAside()
	})
	e.Part("a clone's sender is lost", func() {
		release := e.CatchPause(pod, dir+"/held", func() { e.CreateClaim("clone", cloneOf("db"), kit.On(kit.Node1)) })
		e.KillContainers(e.AwaitHelper("send", corev1.PodRunning))
		release()
		awaitCounting(e, dir)
		clone := kit.DirOf(e.AwaitBound("clone"))
		wantCounted(e, e.ReadFile(kit.Node1, clone+"/first"), e.ReadFile(kit.Node1, clone+"/second"))
	})
	e.Part("a pod starts during the pause", func() {
		begin, wait := exportInBackground(e, file)
		release := e.CatchPause(pod, dir+"/held", begin)
		e.CreatePod("late", "db", `trap 'exit 0' TERM; while :; do echo >>/data/a-late; usleep 500; done`)
		e.Await("the late pod to write", func() error { return kit.Expect(e.Exists(kit.Node2, dir+"/a-late"), "it has not") })
		// Each further pause then lasts long enough for it to write again.
		e.OnNode(kit.Node2, `for i in $(seq 3000); do : >"$1/many-$i"; done`, dir)
		release()
		// On a busy machine the late pod may not get to write in a further pause. The copy is then of that instant, and has its file.
		if result := wait(); !strings.Contains(result.Stderr, "files changed although the volume's pods were paused") &&
			!strings.Contains(e.Run("tar", "-tf", file), "./a-late") {
			t.Errorf("got %+v", result)
		}
		e.DeletePod("late")
	})
	e.Part("the pod is deleted during the pause", func() {
		begin, wait := exportInBackground(e, file)
		release := e.CatchPause(pod, dir+"/held", begin)
		e.Kubectl("patch", "pod", "counter", "--patch", `{"metadata": {"finalizers": ["example.test/keep"]}}`)
		e.Kubectl("delete", "pod", "counter", "--wait=false")
		e.AwaitEvent("counter", "Killing")
		release()
		wantText(e, "the pod's exit code", strconv.Itoa(awaitEnd(e, "counter")), "0")
		e.Kubectl("patch", "pod", "counter", "--type=merge", "--patch", `{"metadata": {"finalizers": null}}`)
		if result := wait(); result.ExitCode != 0 || !strings.Contains(result.Stderr, "is consistent") {
			t.Errorf("got %+v", result)
		}
		awaitNothingAside()
	})
}

// awaitEnd returns the exit code of a pod that is being deleted, and so may have no log any more.
func awaitEnd(e *kit.Env, pod string) (code int) {
	e.Await("pod "+pod+" to end", func() (err error) {
		code, err = strconv.Atoi(e.Kubectl("get", "pod", pod, "-o", "jsonpath={.status.containerStatuses[0].state.terminated.exitCode}"))
		return err
	})
	return code
}
