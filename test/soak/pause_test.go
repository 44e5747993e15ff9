//go:build soak

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	record "local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

// pausedParts has a volume whose clone needs a pause.
var pausedParts = []part{{name: "cloned while its pod writes", class: oneBase, script: script{
	prepare: {create, fill, startWriter},
	after:   {keep, followClone, wasPaused, stopWriter, keep},
}}}

// startWriter has a pod write a file's own content to it again and again. So the volume is busy, and its content is known.
func startWriter(ctx context.Context, m *member) error {
	m.former = m.newest
	const script = `trap exit TERM; while :; do printf %s 1<>/data/%s; usleep 2000; done`
	err := m.s.startPod(ctx, m.newest, fmt.Sprintf(script, m.content.text, fileName(0)), corev1.RestartPolicyAlways, corev1.PodRunning, kit.AsRoot)
	if err != nil {
		return err
	}
	return m.s.annotateClaim(ctx, m.claim, wire.AnnMaxPause, "5m")
}

// stopWriter gives the pod all the time that it needs, which a frozen one would never have enough of.
func stopWriter(ctx context.Context, m *member) error {
	return m.s.deletePod(ctx, m.former, metav1.DeleteOptions{GracePeriodSeconds: new(int64(3600))})
}

func wasPaused(ctx context.Context, m *member) error {
	var got string
	err := persist(ctx, "reading the clone's PV", func() error {
		pv, err := m.s.pvs().Get(ctx, m.newest.pv, metav1.GetOptions{})
		if err == nil {
			got = pv.Annotations[record.AnnCopy]
		}
		return err
	})
	if err != nil {
		return err
	}
	return kit.Expect(got == string(wire.Paused), "its clone is %q", got)
}

// breakPause ends a clone's helper, in one of three ways, while that has a pod frozen. The churn goes on.
func (s *soak) breakPause(ctx context.Context, random *rand.Rand) (string, error) {
	node := pick(random, nodes...)
	s.awaitLeader()
	c, _, err := s.muster(ctx, random, node, pausedParts)
	if err != nil {
		return "", err
	}
	m := c[0]
	writer := s.AwaitRunning(m.newest.pv)
	release := s.CatchPause(writer, path.Join(m.newest.dir, fileName(1)), func() { err = askForClone(ctx, m) })
	if err != nil {
		return "", err
	}
	senders := s.Helpers("local.path.provisioner/action=send", "local.path.provisioner/pv="+m.newest.pv)
	if len(senders) != 1 {
		return "", fmt.Errorf("claim %s is paused, and has %d senders", m.claim, len(senders))
	}
	how := pick(random, "the process", "all containers", "all containers and the leader")
	if how == "the process" {
		s.Signal(&senders[0], "SIGKILL")
	} else {
		s.KillContainers(&senders[0])
	}
	if how == "all containers and the leader" {
		killLeaderAndFreeLease(s, random)
	}
	release()
	s.AwaitThawed(writer)
	return fmt.Sprintf("killed %s of a helper on %s during its pause", how, node), c.play(ctx, after)
}
