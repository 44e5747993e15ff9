package kit

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/wire"
)

// Frozen reports whether a pod's cgroup has been told to freeze.
func (e *Env) Frozen(pod *corev1.Pod) bool {
	e.T.Helper()
	state := e.OnNode(pod.Spec.NodeName, `find /sys/fs/cgroup \( -path "*/pod$1/freezer.state" -o -path "*/pod$1/cgroup.freeze" \) -exec cat {} + 2>/dev/null || true`, string(pod.UID))
	return strings.Contains(state, "FR") || strings.Contains(state, "1")
}

// AwaitThawed awaits the end of a pod's pause.
func (e *Env) AwaitThawed(pod *corev1.Pod) {
	e.T.Helper()
	e.Await("pod "+pod.Name+" to be thawed", func() error { return Expect(!e.Frozen(pod), "it is frozen") })
}

// CatchPause calls begin, which must start a copy of a volume that the pod keeps writing to. It returns once the helper has frozen the
// pod, and waits to open a file of that volume which the pod leaves alone. The kernel lets it go on after 45 s, or else release does.
// No other copy on the node can pause meanwhile.
func (e *Env) CatchPause(pod *corev1.Pod, file string, begin func()) (release func()) {
	e.T.Helper()
	node := pod.Spec.NodeName
	// A helper takes this lock between its last pass and its pause.
	e.Must(os.MkdirAll(e.NodePath(node, wire.RunDir), 0o755))
	record, err := os.OpenFile(e.NodePath(node, wire.RunDir+"/pause"), os.O_RDWR|os.O_CREATE, 0o600)
	e.Must(err)
	defer record.Close()
	e.Must(unix.Flock(int(record.Fd()), unix.LOCK_EX))
	begin()
	e.Await("a helper to be about to pause", func() error {
		return Expect(e.OnNode(node, `find /proc/[0-9]*/fd -lname "$1" 2>/dev/null || true`, wire.NodeRun+"/pause") != "", "none is")
	})
	held, err := os.OpenFile(e.NodePath(node, file), os.O_RDWR, 0)
	e.Must(err)
	info, err := held.Stat()
	e.Must(err)
	// That gives it a new change time.
	e.Must(held.Chmod(info.Mode()))
	_, err = unix.FcntlInt(held.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
	e.Must(err)
	e.Must(unix.Flock(int(record.Fd()), unix.LOCK_UN))
	e.Await("the helper to come to "+file, func() error {
		lease, err := unix.FcntlInt(held.Fd(), unix.F_GETLEASE, 0)
		return Expect(lease != unix.F_WRLCK && e.Frozen(pod), "it has not, or the pod is not frozen: %v", err)
	})
	return func() { e.Must(held.Close()) }
}

// KillContainers kills all of a pod's containers at once, so that none can act on another's end.
func (e *Env) KillContainers(pod *corev1.Pod) {
	e.T.Helper()
	e.OnNode(pod.Spec.NodeName, `processes=$(find /sys/fs/cgroup -path "*/pod$1/*/cgroup.procs" -exec cat {} + 2>/dev/null | sort -u)
		kill -STOP $processes; kill -KILL $processes 2>/dev/null || true`, string(pod.UID))
}
