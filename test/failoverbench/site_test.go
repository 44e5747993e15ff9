//go:build failover

package failoverbench

import (
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/standby"
	"local-path-provisioner/test/kit"
)

const claim = "db"

// site is an install whose volumes and standbys are on the last two nodes.
type site struct {
	*kit.Env
	source, standby string
}

func newSite(t *testing.T) *site {
	t.Helper()
	e, nodes := kit.Exclusive(t), kit.Nodes()
	for _, node := range nodes[:len(nodes)-2] {
		e.TaintNode(node, corev1.Taint{Key: "example.test/controller", Effect: corev1.TaintEffectNoSchedule})
	}
	// A leader's lease is the one thing that an idle controller writes.
	e.InstallWithStandby(kit.WithoutLeaderElection())
	return &site{Env: e, source: nodes[len(nodes)-1], standby: nodes[len(nodes)-2]}
}

// swap follows a switch. With two nodes it takes the controller away from the new source, which is the next to be disturbed.
func (s *site) swap() {
	s.source, s.standby = s.standby, s.source
	if len(kit.Nodes()) == 2 {
		s.MoveController(s.standby)
	}
}

func (s *site) admin(args ...string) {
	s.T.Helper()
	s.Run(kit.Binary(), append(args, "-n", s.Namespace, "--yes", "--provisioner-name", s.Provisioner)...)
}

func (s *site) askForStandby() {
	s.T.Helper()
	s.AnnotateClaim(claim, map[string]string{standby.AnnInterval: interval.String()})
}

// awaitSynced is AwaitSynced with the patience for a first sync.
func (s *site) awaitSynced() {
	s.T.Helper()
	since := time.Now()
	s.AwaitWithin(patience, "a sync", func() error {
		found := s.AwaitStandby(claim)
		return kit.Expect(s.StandbyInstant(found).After(since) && !s.HasJournal(found), "the standby is as of %s", s.StandbyInstant(found))
	})
}

// marking leaves a file when a pod starts, and another once its program has ended.
const marking = `touch /out/started
trap 'kill -$STOP $!; wait $! || true; touch /out/ended; exit' TERM
"$@" & wait`

// runMarking starts a StatefulSet on the claim, whose program is ended by a signal.
func (s *site) runMarking(stop string, program []string, options ...kit.PodOption) {
	s.T.Helper()
	s.Must(os.MkdirAll(kit.SharedPath(s.Shared), 0o755))
	s.Must(os.Chmod(kit.SharedPath(s.Shared), 0o777))
	pod := s.NewPod(claim, claim, "STOP="+stop+"\n"+marking, append(options, kit.MountHost(s.Shared, "/out", corev1.HostPathDirectory))...)
	pod.Spec.Containers[0].Args = append([]string{"sh"}, program...)
	pod.Spec.TerminationGracePeriodSeconds = new(int64(600))
	s.Apply(s.NewStatefulSet(map[string]string{"app": claim}, pod))
	s.awaitMark("started", time.Time{})
}

func (s *site) awaitMark(name string, after time.Time) (at time.Time) {
	s.T.Helper()
	s.AwaitWithin(patience, "the pod's file "+name, func() error {
		info, err := os.Stat(kit.SharedPath(s.Shared + "/" + name))
		if err != nil {
			return err
		}
		at = info.ModTime()
		return kit.Expect(at.After(after), "it is from before")
	})
	return at
}

// downtimeOf returns the time from the end of one pod to the start of the next, which must be on the other node.
func (s *site) downtimeOf(command func()) time.Duration {
	s.T.Helper()
	begun := time.Now()
	command()
	ended := s.awaitMark("ended", begun)
	downtime := s.awaitMark("started", ended).Sub(ended)
	if node := kit.NodeOf(s.AwaitBound(claim)); node != s.standby {
		s.T.Fatalf("the volume is on %s", node)
	}
	return downtime
}

// helperOn returns a way to read what a node's resident helper uses, with all its containers.
func (s *site) helperOn(node string) func() kit.Usage {
	s.T.Helper()
	cgroups := s.CgroupsOf(s.AwaitResident(node))
	return func() kit.Usage {
		usage, err := cgroups.Usage()
		s.Must(err)
		return usage
	}
}
