//go:build soak

package soak

import (
	"fmt"
	"math/rand/v2"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/test/kit"
)

type fault struct {
	weight int
	// cause says what it did, once the cluster can take the next fault.
	cause func(*soak, *rand.Rand) string
}

// Faults that stop the work for many seconds are rare.
var faultKinds = []fault{
	{15, deleteHelpers},
	{12, killLeaderAndFreeLease},
	{11, changeConfig},
	{3, cutPower},
	{2, restartAPIServer},
	{1, killLeader},
	{1, freezeLeader},
	{1, freezeNode},
}

func faultDeck(random *rand.Rand, count int) []fault {
	return deal(random, faultKinds, count, func(f fault) int { return f.weight }, func(fault) int { return 1 })
}

func killLeader(s *soak, _ *rand.Rand) string {
	leader := s.awaitLeader()
	s.KillControllerPod(leader)
	s.awaitSuccessor(leader)
	return "killed the leader, and let its lease run out"
}

// killLeaderAndFreeLease lets the standby take over at once. Otherwise most of a run would be spent waiting for leases to end.
func killLeaderAndFreeLease(s *soak, _ *rand.Rand) string {
	leader := s.awaitLeader()
	s.KillControllerPod(leader)
	s.freeLease(leader)
	return "killed the leader"
}

func freezeLeader(s *soak, random *rand.Rand) string {
	leader := s.awaitLeader()
	s.Signal(&leader, "SIGSTOP")
	s.awaitSuccessor(leader)
	time.Sleep(randomDelay(random))
	s.Signal(&leader, "SIGCONT")
	return "froze the leader past its lease"
}

func deleteHelpers(s *soak, random *rand.Rand) string {
	const most = 3
	helpers := s.history.present()
	shuffle(random, helpers)
	var count int
	for _, h := range helpers[:min(most, len(helpers))] {
		s.persist("deleting helper pod "+h.name, func() error {
			err := s.Client.CoreV1().Pods(s.System).Delete(s.Ctx, h.name, *metav1.NewPreconditionDeleteOptions(string(h.uid)))
			if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
				return nil
			}
			if err == nil {
				s.history.noteDeleted(h.uid)
				count++
			}
			return err
		})
	}
	if kit.Resident() {
		node := metav1.ListOptions{LabelSelector: kit.ResidentLabel, FieldSelector: "spec.nodeName=" + pick(random, nodes...)}
		s.persist("deleting a resident helper", func() error {
			return s.Client.CoreV1().Pods(s.System).DeleteCollection(s.Ctx, metav1.DeleteOptions{}, node)
		})
		return fmt.Sprintf("deleted %d helper pods and a resident helper", count)
	}
	return fmt.Sprintf("deleted %d helper pods", count)
}

// changeConfig leaves the teardown script alone, and its setup script always ends in the shipped one.
func changeConfig(s *soak, random *rand.Rand) string {
	a, b := s.baseA(), s.baseB()
	paths, setup := pick(random, []string{a, b}, []string{b, a}, []string{a}, []string{b}), pick(random, "", "sleep 1\n")+s.setup
	outcome := fmt.Sprint("changed the base paths to ", paths)
	if random.IntN(5) == 0 {
		// A controller cannot start with a broken config.
		s.awaitLeader()
		s.writeConfig(map[string]string{"config.json": "{ broken"})
		time.Sleep(randomDelay(random))
		outcome = "broke the config, then " + outcome
	}
	s.writeConfig(map[string]string{"config.json": s.config(paths...), "setup": setup})
	return outcome
}

func (s *soak) writeConfig(data map[string]string) {
	patch := []byte(kit.JSON(map[string]any{"data": data}))
	s.persist("writing the config", func() error {
		_, err := s.Client.CoreV1().ConfigMaps(s.System).Patch(s.Ctx, s.ConfigMap, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
}

func cutPower(s *soak, random *rand.Rand) string {
	node := pick(random, nodes...)
	victims := s.controllersOn(node)
	for i := range victims {
		s.KeepLogs(&victims[i])
	}
	s.power[node].Lock()
	defer s.power[node].Unlock()
	s.PowerOff(node)
	// A new pod starts with no crash back-off, and its status never names a container from before the cut.
	for _, pod := range victims {
		s.persist("deleting "+pod.Name, func() error {
			return kit.Gone(nil, s.Client.CoreV1().Pods(s.System).Delete(s.Ctx, pod.Name, *metav1.NewDeleteOptions(0)))
		})
	}
	time.Sleep(randomDelay(random))
	s.PowerOn(node)
	return "cut the power of " + node
}

func freezeNode(s *soak, random *rand.Rand) string {
	node := pick(random, nodes...)
	// The other node's replica must be there to carry on, and to send work on the shared filesystem elsewhere.
	s.awaitLeader()
	s.Freeze(node)
	time.Sleep(4 * randomDelay(random))
	s.Thaw(node)
	return "froze " + node + " until it was NotReady"
}

func restartAPIServer(s *soak, random *rand.Rand) string {
	s.StopAPIServer()
	time.Sleep(randomDelay(random))
	s.StartAPIServer()
	return "restarted the API server"
}

// persist is for the test's own goroutine, and ends the test if the step never succeeds.
func (s *soak) persist(what string, step func() error) {
	s.T.Helper()
	s.Must(persist(s.Ctx, what, step))
}
