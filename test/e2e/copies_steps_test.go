//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

// provisionFilled makes volumes on node2 whose file "f" holds their claim's name, and returns their directories by claim.
func provisionFilled(e *kit.Env, claims map[string]kit.ClaimOption) map[string]string {
	e.T.Helper()
	for claim, class := range claims {
		e.CreateClaim(claim, kit.On(kit.Node2), class)
	}
	dirs := map[string]string{}
	for claim := range claims {
		dirs[claim] = kit.DirOf(e.AwaitBound(claim))
		e.WriteFile(kit.Node2, dirs[claim]+"/f", claim)
	}
	return dirs
}

// localAndHostPath returns a class of each volume type. The second is like the chart's default.
func localAndHostPath(e *kit.Env) (local, hostPath kit.ClaimOption) {
	return kit.OfClass(e.Class), kit.OfClass(e.CreateClass(nil, kit.HostPath))
}

var guardedLabels = map[string]string{"guarded": "yes"}

func guardedByBudget(pod *corev1.Pod) { pod.Labels = guardedLabels }

// gatedSetup is the option that beginWaitingMoves needs. Node2's gate must be opened before a volume is made there.
func gatedSetup() kit.Option { return kit.WithConfig("setup", createLine+gateLine) }

// beginWaitingMoves gives each claim a pod of its name, and begins its move to node1. It returns once all have
// been copied, and wait for a disruption budget until liftBudget.
func beginWaitingMoves(e *kit.Env, claims ...string) {
	e.T.Helper()
	for _, claim := range claims {
		e.CreatePod(claim, claim, kit.Idle, guardedByBudget)
	}
	for _, claim := range claims {
		e.AwaitRunning(claim)
		adminWant(e, 0, moveArgs(e, claim, "--to-node", kit.Node1, "--yes", "--no-wait"))
	}
	// The budget comes after the plans, which may object to one that can never be met.
	e.Apply(&policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "guard", Namespace: e.Namespace}, Spec: policyv1.PodDisruptionBudgetSpec{
		MinAvailable: new(intstr.FromInt32(100)), Selector: &metav1.LabelSelector{MatchLabels: guardedLabels},
	}})
	openGate(e, kit.Node1)
	for _, claim := range claims {
		e.AwaitEvent(claim, "MoveDelayed", "budget")
	}
}

func liftBudget(e *kit.Env) { e.Kubectl("delete", "pdb", "guard") }

// beginFencedMove gives a claim a pod of its name, and returns once its move to node1 waits for that pod to end.
func beginFencedMove(e *kit.Env, claim string) {
	e.T.Helper()
	e.StartPod(claim, claim)
	adminWant(e, 0, moveArgs(e, claim, "--to-node", kit.Node1, "--no-evict", "--no-wait"))
	e.AwaitEvent(claim, "MoveDelayed", "has not ended")
}

func recordName(e *kit.Env, claim string) string {
	return volume.MovePVName(e.Claim(claim).Spec.VolumeName)
}

func awaitMovePhase(e *kit.Env, claim string, phase move.Phase) {
	e.T.Helper()
	e.Await("the move of "+claim+" to be "+string(phase), func() error {
		state, err := move.Of(e.PV(recordName(e, claim)))
		e.Must(err)
		return kit.Expect(state.Phase == phase, "it is %s: %s", state.Phase, state.Message)
	})
}

// awaitArchivePV awaits the PV that times the purge of what a claim has left on node2.
func awaitArchivePV(e *kit.Env, pv string) *corev1.PersistentVolume {
	e.T.Helper()
	var found corev1.PersistentVolume
	e.Await("the old directory of "+pv+" to get a time for its purge", func() error {
		for _, found = range e.PVs() {
			if strings.Contains(found.Name, pv) && found.Annotations[volume.AnnPurgeAfter] != "" && kit.NodeOf(&found) == kit.Node2 {
				return nil
			}
		}
		return kit.Expect(false, "no PV has one")
	})
	return &found
}

// awaitWarningKeeping awaits a claim's Warning, and ends the test as soon as a file on node1 does not hold its text.
func awaitWarningKeeping(e *kit.Env, claim, reason, file, text string) (message string) {
	e.T.Helper()
	e.Await("the Warning "+reason+" on "+claim, func() error {
		wantKept(e, file, text)
		var seen []string
		for _, event := range e.Events(claim) {
			if message = event.Message; event.Type == corev1.EventTypeWarning && event.Reason == reason {
				return nil
			}
			seen = append(seen, event.Reason+": "+event.Message)
		}
		return kit.Expect(false, "saw %q", seen)
	})
	e.T.Logf("%s on %s: %s", reason, claim, message)
	return message
}

func wantKept(e *kit.Env, file, text string) {
	e.T.Helper()
	if got, err := os.ReadFile(e.NodePath(kit.Node1, file)); string(got) != text {
		e.T.Fatalf("data is lost: %s on node1 holds %q, not %q (%v)", file, got, text, err)
	}
}

var advisedPromote = regexp.MustCompile(`kubectl local-path (promote [\w.-]+(?: --?[a-z-]+ [\w./-]*\w)+)`)

// promoteAsAdvised runs the command that a message names.
func promoteAsAdvised(e *kit.Env, message string) {
	e.T.Helper()
	advice := advisedPromote.FindStringSubmatch(message)
	if advice == nil {
		e.T.Fatalf("no promote command is named in: %s", message)
	}
	adminWant(e, 0, append(strings.Fields(advice[1]), "--yes"))
}

// wantServed sees that a new pod on a node reads a text in the file "f" of a claim.
func wantServed(e *kit.Env, claim, node, text string) {
	e.T.Helper()
	wantText(e, "the node of claim "+claim, kit.NodeOf(e.AwaitBound(claim)), node)
	wantText(e, "what a pod reads in claim "+claim, e.RunPod(claim, "cat /data/f"), text)
}

type listedCopy struct {
	Node, Path, Role, Consistency string
	Epoch                         int64
	InUse                         bool
	ReadAt                        time.Time
}

func allCopies(e *kit.Env, claim string) []listedCopy {
	e.T.Helper()
	// A node that does not answer makes the command fail after it has printed the rest.
	result := admin(e, "", "copies", claim, "-n", e.Namespace, "-o", "json")
	var list struct{ Items []listedCopy }
	if err := json.Unmarshal([]byte(result.Stdout), &list); err != nil {
		e.T.Fatalf("copies: %v: %+v", err, result)
	}
	return list.Items
}

// listCopies returns the one copy that each of the nodes must have of a claim's volume.
func listCopies(e *kit.Env, claim string, nodes ...string) map[string]listedCopy {
	e.T.Helper()
	all, copies := allCopies(e, claim), map[string]listedCopy{}
	for _, item := range all {
		copies[item.Node] = item
	}
	if len(all) != len(nodes) || slices.ContainsFunc(nodes, func(node string) bool { return copies[node].Path == "" }) {
		e.T.Fatalf("want one copy of %s on each of %q, got %+v", claim, nodes, all)
	}
	return copies
}
