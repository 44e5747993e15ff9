//go:build upgrade

package upgrade

import (
	"fmt"
	"os"
	"path"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

// The move of each of these claims is held in one phase during the upgrade.
const (
	// Its setup script waits.
	preparingClaim = "preparing"
	// Its helpers copy a large file slowly.
	copyingClaim = "copying"
	// Their pod has been evicted, and does not end. The helpers of the last pass wait for it.
	stoppingClaim, partnerClaim = "stopping", "partner"
	// Its directory is still mounted, so the sender waits.
	lastPassClaim = "last-pass"
	// These two have no PV, since an admission policy refuses the one that is to replace the fence.
	switchingClaim, undoingClaim = "switching", "undoing"
	// It is Stopping, with a pod that may not be evicted, and is cancelled after the upgrade.
	cancelledClaim = "cancelled"
)

var heldClaims = []string{preparingClaim, copyingClaim, stoppingClaim, partnerClaim, lastPassClaim, switchingClaim, undoingClaim, cancelledClaim}

// holdingSetup makes the directory, and waits for as long as the base path has the file .hold-<claim>.
var holdingSetup = scripts{
	"setup": "set -e\nlocal-path-provisioner volume create\n" + `while [ -e "$VOL_BASE/.hold-${VOL_DIR##*_}" ]; do sleep 1; done` + "\n",
}

const (
	heldID = "held"
	// The ballast does not compress, so its copy would take over ten minutes. It ends once the test has emptied that file.
	ballastSize, ballastBandwidth = "160M", 256 << 10
)

func (s *stock) setupHold() string { return path.Join(s.Base, ".hold-"+preparingClaim) }
func (s *stock) inUse() string     { return path.Join(s.Dir, "in-use") }
func (s *stock) ballast() string   { return path.Join(s.dirs[copyingClaim], "ballast") }

// holdMoves has the release begin the moves of heldClaims.
func (s *stock) holdMoves(plugin string) {
	s.T.Helper()
	s.CreatePod(undoingClaim, undoingClaim, kit.Idle)
	s.CreatePod(cancelledClaim, cancelledClaim, kit.Idle)
	s.CreatePod(stoppingClaim, stoppingClaim, "trap '' TERM; sleep 86400", kit.Mount(partnerClaim, "/partner"),
		func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(3600)) })
	s.refuseUnfencedPVs(switchingClaim, undoingClaim)
	s.WriteFile(targetNode, s.setupHold(), "")
	// The ballast must be empty in the end.
	s.WriteFile(sourceNode, s.ballast(), "")
	s.write(copyingClaim, sourceNode, "beside its ballast")
	s.OnNode(sourceNode, `head -c "$2" /dev/urandom >"$1"`, s.ballast(), ballastSize)
	s.BindMount(sourceNode, s.dirs[lastPassClaim], s.inUse())
	for _, pod := range []string{undoingClaim, cancelledClaim, stoppingClaim} {
		s.AwaitRunning(pod)
	}

	s.ask(switchingClaim, request{ID: heldID, Node: targetNode})
	s.ask(undoingClaim, request{ID: heldID, Node: targetNode, NoEvict: true})
	s.ask(cancelledClaim, request{ID: heldID, Node: targetNode, NoEvict: true})
	admin(s.Env, plugin, "move", stoppingClaim, "--to-node", targetNode, "--yes", "--no-wait")
	s.awaitPhase(undoingClaim, "Stopping")
	s.AwaitEvent(undoingClaim, "MoveDelayed", "has not ended")
	s.cancel(undoingClaim)
	s.awaitPhase(switchingClaim, "Switching")
	s.awaitPhase(cancelledClaim, "Stopping")
	s.Await("the eviction of pod "+stoppingClaim, func() error {
		return kit.Expect(s.AwaitRunning(stoppingClaim).DeletionTimestamp != nil, "it has not begun")
	})

	// These holds do not last for ever, so they begin last. With the two of stoppingClaim, their helpers also reach
	// targetNode's limit, so a move that had not made its first copy by now would never make it.
	s.ask(copyingClaim, request{ID: heldID, Node: targetNode, Bandwidth: ballastBandwidth})
	s.ask(lastPassClaim, request{ID: heldID, Node: targetNode})
	s.ask(preparingClaim, request{ID: heldID, Node: targetNode})
}

// refuseUnfencedPVs has an admission policy let the PVs of claims be fenced, but not be replaced after that.
func (s *stock) refuseUnfencedPVs(claims ...string) {
	s.T.Helper()
	var names []string
	for _, claim := range claims {
		names = append(names, s.pvs[claim])
	}
	probe := s.PV(names[0])
	probe.ObjectMeta = metav1.ObjectMeta{Name: s.Unique("probe")}
	s.Apply(s.Decode(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [persistentvolumes]}]
  validations:
    - expression: object.metadata.name != '%[2]s'
    - message: held by the test
      expression: >-
        !(object.metadata.name in %[3]s) || request.dryRun ||
        object.spec.nodeAffinity.required.nodeSelectorTerms[0].matchExpressions.exists(e, e.key == 'local.path.provisioner/being-moved')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, s.Name, probe.Name, kit.JSON(names)))...)
	s.Await("the policy to be in force", func() error {
		_, err := s.Client.CoreV1().PersistentVolumes().Create(s.Ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return kit.Expect(apierrors.IsInvalid(err), "creating a PV gives %v", err)
	})
}

// awaitHeld returns once each move has come to its hold.
func (s *stock) awaitHeld() {
	s.T.Helper()
	s.awaitPhase(switchingClaim, "Switching")
	s.AwaitPVGone(s.pvs[switchingClaim])
	s.awaitPhase(undoingClaim, "Undoing")
	s.AwaitPVGone(s.pvs[undoingClaim])
	s.awaitPhase(cancelledClaim, "Stopping")
	s.awaitPhase(stoppingClaim, "Stopping")
	s.Await("the setup of claim "+preparingClaim, func() error {
		return kit.Expect(s.Exists(targetNode, s.dirs[preparingClaim]), "it has not made its directory")
	})
	s.awaitPhase(preparingClaim, "Preparing")
	s.awaitState(copyingClaim, "in the middle of Copying", func(found state) bool {
		return found.Phase == "Copying" && found.Volumes[0].Progress.Done > 0
	})
	s.awaitState(lastPassClaim, "waiting in LastPass", func(found state) bool {
		return found.Phase == "LastPass" && found.Volumes[0].Progress.Waiting != ""
	})
}

// finishMoves lets the held moves go on, and checks how the new controller ends them.
func (s *stock) finishMoves() {
	s.T.Helper()
	groupID := s.awaitPhase(stoppingClaim, "Stopping").ID
	// A workload can still write to these, so what has been copied so far is not enough.
	for _, claim := range []string{preparingClaim, stoppingClaim, partnerClaim, lastPassClaim, cancelledClaim} {
		s.write(claim, sourceNode, "after the upgrade")
	}

	s.Must(os.Remove(s.NodePath(targetNode, s.setupHold())))
	s.Must(os.Truncate(s.NodePath(sourceNode, s.ballast()), 0))
	s.Signal(s.AwaitRunning(stoppingClaim), "SIGKILL")
	s.Unmount(sourceNode, s.inUse())
	s.Kubectl("delete", "validatingadmissionpolicybinding", s.Name)
	s.cancel(cancelledClaim)

	for _, claim := range []string{preparingClaim, copyingClaim, lastPassClaim, switchingClaim} {
		s.awaitEnd(claim, heldID, "Moved", targetNode)
	}
	for _, claim := range []string{stoppingClaim, partnerClaim} {
		s.awaitEnd(claim, groupID, "Moved", targetNode)
	}
	for _, claim := range []string{undoingClaim, cancelledClaim} {
		s.awaitEnd(claim, heldID, "Cancelled", sourceNode)
		// The copy is torn down at once, and not archived.
		s.AwaitRemoved(targetNode, s.dirs[claim])
		s.AwaitPVGone(s.pvs[claim] + "-unmoved-" + heldID)
	}
}
