//go:build cgroupv2

package cgroupv2

import (
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

// counting appends each number to one file and then to another, so at any instant the first has as many as the second, or one more.
// It keeps what it has found at its start in the folder "found", and its last numbers in "ended".
const counting = `cd /data; trap 'cp second ended; exit 0' TERM
	touch first second; rm -rf found; mkdir found; cp first second found; [ ! -e ended ] || mv ended found
	cp second first; n=$(wc -l <second)
	while :; do n=$((n + 1)); echo $n >>first; echo $n >>second; [ ! -e large ] || echo >>large; usleep 20000; done`

const claim, counter = "db", "counter-0"

// startCounter makes the claim on a node, and a StatefulSet that counts on it.
func startCounter(e *kit.Env, node string, options ...kit.ClaimOption) *corev1.Pod {
	e.T.Helper()
	// An emulated pause takes many times as long as a real one.
	e.Provision(claim, node, append(options, kit.Sized("100Mi"), kit.Annotated(wire.AnnMaxPause, "5m"))...)
	e.Apply(e.NewStatefulSet(map[string]string{"app": "counter"}, e.NewPod("counter", claim, counting, func(pod *corev1.Pod) {
		pod.Spec.TerminationGracePeriodSeconds = new(int64(30))
	})))
	return awaitCountingOn(e, node)
}

func volumeDir(e *kit.Env) string {
	e.T.Helper()
	return kit.DirOf(e.AwaitBound(claim))
}

// awaitCountingOn awaits a pod on the node that adds numbers.
func awaitCountingOn(e *kit.Env, node string) (pod *corev1.Pod) {
	e.T.Helper()
	e.Await("the pod to run on "+node, func() (err error) {
		if pod, err = e.Client.CoreV1().Pods(e.Namespace).Get(e.Ctx, counter, metav1.GetOptions{}); err != nil {
			return err
		}
		return kit.Expect(pod.Spec.NodeName == node && pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil, "it is %s on %q", pod.Status.Phase, pod.Spec.NodeName)
	})
	dir := volumeDir(e)
	awaitCount(e, node, dir, countAt(e, node, dir)+1)
	return pod
}

// countAt returns how many numbers both files in a directory have, or 0 if they are not there yet.
func countAt(e *kit.Env, node, dir string) int {
	e.T.Helper()
	count, err := strconv.Atoi(strings.TrimSpace(e.OnNode(node, `if [ -e "$1" ]; then wc -l <"$1"; else echo 0; fi`, dir+"/second")))
	e.Must(err)
	return count
}

func awaitCount(e *kit.Env, node, dir string, least int) {
	e.T.Helper()
	e.Await("the numbers in "+dir+" on "+node, func() error {
		count := countAt(e, node, dir)
		return kit.Expect(count >= least, "it has %d, want %d", count, least)
	})
}

// unbroken checks that a text has the numbers from 1 without a gap, and returns the last.
func unbroken(e *kit.Env, text string) int {
	e.T.Helper()
	count := 0
	for line := range strings.Lines(text) {
		count++
		if line != strconv.Itoa(count)+"\n" {
			e.T.Fatalf("line %d is %q", count, line)
		}
	}
	return count
}

// wantOneInstant checks the texts of the two files, and returns the last number that both have.
func wantOneInstant(e *kit.Env, first, second string) int {
	e.T.Helper()
	ahead, count := unbroken(e, first), unbroken(e, second)
	if count == 0 || ahead != count && ahead != count+1 {
		e.T.Errorf("the first file has %d numbers, and the second %d", ahead, count)
	}
	return count
}

// wantOneInstantAt is wantOneInstant for the files in a directory that nothing writes to.
func wantOneInstantAt(e *kit.Env, node, dir string) int {
	e.T.Helper()
	return wantOneInstant(e, read(e, node, dir+"/first"), read(e, node, dir+"/second"))
}

func read(e *kit.Env, node, file string) string {
	e.T.Helper()
	return e.OnNode(node, `cat "$1"`, file)
}
