//go:build soak

package soak

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/podspec"
	"local-path-provisioner/internal/task"
	"local-path-provisioner/test/kit"
)

// A fault says what it did, once the cluster can take the next.
type fault func(*soak, *rand.Rand) string

// faultDeck holds each kind once, then draws the quick ones more often.
func faultDeck(random *rand.Rand, count int) []fault {
	deck := []fault{killController, deleteHelpers, changeConfig, cutPower, restartAPIServer}
	for len(deck) < count {
		deck = append(deck, pick(random, killController, killController, killController, killController,
			deleteHelpers, deleteHelpers, deleteHelpers, deleteHelpers, changeConfig, changeConfig, changeConfig,
			cutPower, cutPower, restartAPIServer))
	}
	random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return deck[:count]
}

func killController(s *soak, _ *rand.Rand) string {
	s.KillController()
	s.killed = append(s.killed, time.Now())
	s.StartController()
	return "killed the controller"
}

func deleteHelpers(s *soak, random *rand.Rand) string {
	const most = 3
	helpers := s.Helpers()
	random.Shuffle(len(helpers), func(i, j int) { helpers[i], helpers[j] = helpers[j], helpers[i] })
	var count int
	for _, pod := range helpers[:min(most, len(helpers))] {
		if err := s.Client.CoreV1().Pods(s.System).Delete(s.Ctx, pod.Name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			s.Must(err)
			count++
			note, err := podspec.NoteOf(&pod)
			s.Must(err)
			if at := (place{pod.Spec.NodeName, note.Volume.Path}); note.Action == task.Create {
				s.unrecorded[at] = append(s.unrecorded[at], time.Now())
			}
		}
	}
	return fmt.Sprintf("deleted %d helper pods", count)
}

func changeConfig(s *soak, random *rand.Rand) string {
	a, b := s.bases[0], s.bases[1]
	config := pick(random, kit.PathsConfig(a, b), kit.PathsConfig(b, a), kit.PathsConfig(a), kit.PathsConfig(b), "{ broken")
	s.WriteConfig(map[string]string{"config.json": config, "setup": pick(random, "", "sleep 1\n") + s.setup})
	if config == "{ broken" {
		// A controller that is killed next could not start with it.
		time.Sleep(randomDelay(random))
		s.WriteConfig(map[string]string{"config.json": kit.PathsConfig(a, b)})
	}
	return "changed the config to " + config
}

func cutPower(s *soak, random *rand.Rand) string {
	s.AwaitController()
	node, controller := pick(random, kit.Node1, kit.Node2), s.Controllers()[0]
	s.PowerOff(node)
	if node == controller.Spec.NodeName {
		s.killed = append(s.killed, time.Now())
	}
	time.Sleep(randomDelay(random))
	s.PowerOn(node)
	if node == controller.Spec.NodeName {
		s.Await("the controller to run again", func() error {
			return kit.Expect(slices.ContainsFunc(s.Controllers(), func(pod corev1.Pod) bool {
				now := kit.ReadyContainer(pod)
				return now != "" && now != kit.ReadyContainer(controller)
			}), "no new container is ready")
		})
	}
	return "cut the power of " + node
}

func restartAPIServer(s *soak, random *rand.Rand) string {
	s.StopAPIServer()
	time.Sleep(randomDelay(random))
	s.StartAPIServer()
	return "restarted the API server"
}
