//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

// withStandbys has the cluster to itself, since a resident helper's watchdog thaws what any install's helper has left frozen.
func withStandbys(t *testing.T, options ...kit.Option) *kit.Env {
	t.Helper()
	if len(kit.Nodes()) != 2 {
		t.Skip("it expects each standby on the one other node")
	}
	return kit.Exclusive(t).InstallWithStandby(options...)
}

// tallying appends a line on one claim and then on another, so at any instant the first has as many as the second, or one more.
// It tells in its log what it has found, and whether the pod before it had ended there.
const tallying = `trap 'wc -l </wal/tally >/data/ended; exit 0' TERM; touch /data/tally /wal/tally
	echo "began at $(wc -l </data/tally) $(wc -l </wal/tally) after $(cat /data/ended 2>/dev/null || echo -1)"
	rm -f /data/ended; cp /wal/tally /data/tally
	while :; do echo >>/data/tally; echo >>/wal/tally; usleep 20000; done`

const tallyPod = "tally-0"

// startTally runs a StatefulSet that tallies on the claims "data" and "wal", which must be on node2.
func startTally(e *kit.Env) {
	e.T.Helper()
	e.Apply(e.NewStatefulSet(map[string]string{"app": "tally"}, e.NewPod("tally", "data", tallying, kit.Mount("wal", "/wal"), func(pod *corev1.Pod) {
		pod.Spec.TerminationGracePeriodSeconds = new(int64(30))
	})))
	awaitTallyOn(e, kit.Node2)
}

// awaitTallyOn awaits a pod on the node that adds to the tally.
func awaitTallyOn(e *kit.Env, node string) {
	e.T.Helper()
	e.Await("the pod to run on "+node, func() error {
		pod, err := e.Client.CoreV1().Pods(e.Namespace).Get(e.Ctx, tallyPod, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return kit.Expect(pod.Spec.NodeName == node && pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil, "it is %s on %q", pod.Status.Phase, pod.Spec.NodeName)
	})
	dir := kit.DirOf(e.AwaitBound("wal"))
	before := tallyAt(e, node, dir)
	e.Await("the tally to grow", func() error { return kit.Expect(tallyAt(e, node, dir) > before, "it stands at %d", before) })
}

func tallyAt(e *kit.Env, node, dir string) int64 {
	info, err := os.Stat(e.NodePath(node, dir+"/tally"))
	if err != nil {
		return 0
	}
	return info.Size()
}

// tallyBegan returns the tally that the present pod found, and checks that both claims were of one instant.
// ended is the tally at the end of the pod before, or -1 if the claims do not have that pod's last write.
func tallyBegan(e *kit.Env) (found, ended int64) {
	e.T.Helper()
	var data int64
	log := e.Kubectl("logs", tallyPod)
	if _, err := fmt.Sscanf(log, "began at %d %d after %d", &data, &found, &ended); err != nil || data != found && data != found+1 {
		e.T.Fatalf("the claims are not of one instant: the pod says %q", log)
	}
	return found, ended
}

// wantTallyGoesOnAt awaits a pod on the node that has found all that the one before has written.
func wantTallyGoesOnAt(e *kit.Env, node string) {
	e.T.Helper()
	awaitTallyOn(e, node)
	if found, ended := tallyBegan(e); found != ended {
		e.T.Errorf("the pod on %s found %d lines, and the one before had ended at %d", node, found, ended)
	}
}

// awaitNoStandby awaits the end of a claim's standby, with its directory and its stand-in.
func awaitNoStandby(e *kit.Env, claim string, was volume.Standby) {
	e.T.Helper()
	e.AwaitRemoved(was.Copy.Node.Name, was.Copy.Path)
	e.AwaitPVGone(was.RemovalPVName())
	if now, has := e.StandbyOf(claim); has && now.ID == was.ID {
		e.T.Errorf("the PV still records %+v", now)
	}
}
