//go:build soak

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/test/kit"
)

type fault struct {
	name   string
	weight int
	cause  cause
}

// cause says what it did, once the cluster can take the next fault. Its error is that of a cohort or of a check.
type cause func(*soak, context.Context, *rand.Rand) (string, error)

// unchecked is for a fault whose harm only the lives and the audit can show.
func unchecked(do func(*soak, *rand.Rand) string) cause {
	return func(s *soak, _ context.Context, random *rand.Rand) (string, error) {
		s.pace.strike()
		return do(s, random), nil
	}
}

// Faults that stop the work for many seconds are rare.
var faultKinds = []fault{
	{"helpers", 30, unchecked(deleteHelpers)},
	{"leader", 24, unchecked(killLeaderAndFreeLease)},
	{"config", 22, unchecked(changeConfig)},
	{"power", 6, unchecked(cutPower)},
	{"apiserver", 4, unchecked(restartAPIServer)},
	{"lease", 2, unchecked(killLeader)},
	{"frozen-leader", 2, unchecked(freezeLeader)},
	{"frozen-node", 2, unchecked(freezeNode)},
	{"pause", 3, (*soak).breakPause},
	{"failover", 2, (*soak).failOverNode},
	{"etcd", 1, (*soak).restoreEtcd},
	{"missing-disk", 1, (*soak).bootWithoutDisk},
	{"lost-disk", 1, (*soak).loseDisk},
	{"lost-node", 1, (*soak).loseNode},
}

// chooseFaults returns the kinds that a list names, and all for an empty one.
func chooseFaults(list string) (chosen []fault, err error) {
	if list == "" {
		return faultKinds, nil
	}
	var names []string
	for _, f := range faultKinds {
		names = append(names, f.name)
	}
	for name := range strings.SplitSeq(list, ",") {
		i := slices.Index(names, name)
		if i < 0 {
			return nil, fmt.Errorf("there is no fault %q; the kinds are %s", name, strings.Join(names, ", "))
		}
		chosen = append(chosen, faultKinds[i])
	}
	return chosen, nil
}

func faultDeck(random *rand.Rand, kinds []fault, count int) []fault {
	return deal(random, kinds, count, func(f fault) int { return f.weight }, func(fault) int { return 1 })
}

func killLeader(s *soak, _ *rand.Rand) string {
	leader := s.awaitLeader()
	s.KillControllerPod(leader)
	s.awaitSuccessor(leader)
	return "killed the leader, and let its lease run out"
}

// killLeaderAndFreeLease lets the other replica take over at once. Otherwise most of a run would be spent waiting for leases to end.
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
	return fmt.Sprintf("deleted %d helper pods, and %s", count, endResident(s, random))
}

// endResident seldom kills, since the controller waits longer and longer before it replaces a helper that keeps dying.
// With helper pods, a node has a resident helper for as long as it takes part in syncs.
func endResident(s *soak, random *rand.Rand) string {
	node, kill := pick(random, nodes...), random.IntN(4) == 0
	for _, pod := range s.controllersOn(node) {
		if !isResident(pod) {
			continue
		}
		if kill && kit.ReadyContainer(pod) != "" {
			s.Signal(&pod, "SIGKILL")
			return "killed the resident helper of " + node
		}
		s.deleteOwn(pod, metav1.DeleteOptions{})
		return "deleted the resident helper of " + node
	}
	return node + " had no resident helper"
}

// deleteOwn deletes a pod of the install, and not the next of its name.
func (s *soak) deleteOwn(pod corev1.Pod, options metav1.DeleteOptions) {
	options.Preconditions = metav1.NewUIDPreconditions(string(pod.UID))
	s.persist("deleting "+pod.Name, func() error {
		err := s.Client.CoreV1().Pods(s.System).Delete(s.Ctx, pod.Name, options)
		if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			return nil
		}
		return err
	})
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
