//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

var counterLabels = map[string]string{"app": "counter"}

// counter adds lines to its volume, and acknowledges each outside it. So it can tell if it starts on a stale or partial copy.
// It goes on after SIGTERM for as long as /out/linger exists.
const counter = `touch /data/lines /out/acknowledged
[ "$(wc -l </data/lines)" -ge "$(wc -l </out/acknowledged)" ] || touch /out/stale
trap 'ending=1' TERM
while [ -z "$ending" ] || [ -e /out/linger ]; do echo x >>/data/lines; echo x >>/out/acknowledged; sleep 0.5; done`

func startCounter(e *kit.Env, claim string, options ...kit.PodOption) {
	e.T.Helper()
	pod := e.NewPod("counter", claim, counter, append(options, kit.AsRoot, kit.MountHost(e.Shared, "/out", corev1.HostPathDirectoryOrCreate))...)
	pod.Spec.TerminationGracePeriodSeconds = new(int64(600))
	e.Apply(e.NewStatefulSet(counterLabels, pod))
	e.AwaitRunning(pod.Name + "-0")
}

func wantCounting(e *kit.Env, node, dir string) {
	e.T.Helper()
	before := len(e.ReadFile(node, dir+"/lines"))
	e.Await("the counter to write to "+dir+" on "+node, func() error { return kit.Expect(len(e.ReadFile(node, dir+"/lines")) > before, "it does not") })
	e.AwaitRunning("counter-0")
	if e.Exists(node, e.Shared+"/stale") {
		e.T.Error("the counter has started on a stale or partial copy")
	}
}

// heldMove is the move of a claim that is in use. It stands still in each step until that is released.
type heldMove struct {
	*kit.Env
	from, to string
	pv       *corev1.PersistentVolume
	// releaseCopy ends the hold on a file of the source.
	releaseCopy func()
}

var heldPhases = []move.Phase{move.Preparing, move.Copying, move.Stopping, move.LastPass}

func beginHeldMove(e *kit.Env, from, to string) *heldMove {
	e.T.Helper()
	e.InstallWithMoves(kit.WithoutLeaderElection(), kit.WithConfig("setup", createLine+gateLine),
		kit.WithEnv("ALLOW_RECREATE", "true"), kit.WithEnv("NODE_GONE_GRACE", "1s"), mayRecreate())
	openGate(e, from)
	m := &heldMove{Env: e, from: from, to: to, pv: e.Provision("db", from, kit.OfClass(e.CreateClass(map[string]string{"onNodeLoss": "recreate"})))}
	startCounter(e, "db")
	e.WriteFile(from, e.Shared+"/linger", "")
	adminWant(e, 0, moveArgs(e, "db", "--to-node", to, "--yes", "--no-wait"))
	return m
}

// reach releases the step before a phase, and returns once that phase's helpers are at work.
func (m *heldMove) reach(phase move.Phase) {
	m.T.Helper()
	switch dir := kit.DirOf(m.pv); phase {
	case move.Copying:
		m.releaseCopy = holdFileOn(m.Env, m.from, dir+"/held")
		openGate(m.Env, m.to)
	case move.Stopping:
		m.releaseCopy()
	case move.LastPass:
		m.BindMount(m.from, dir, m.Dir+"/in-use")
		m.Must(os.Remove(kit.SharedPath(m.Shared + "/linger")))
	default:
	}
	m.Await("the phase "+string(phase), func() error {
		state, err := move.Of(m.PV(volume.MovePVName(m.pv.Name)))
		m.Must(err)
		if state.Phase != phase || phase == move.LastPass && state.Progress().Waiting == "" {
			return kit.Expect(false, "it is %s: %s", state.Phase, state.Message)
		}
		return kit.Expect(m.running("move") != nil && (phase == move.Preparing || m.running("send") != nil), "its helpers do not run")
	})
}

func (m *heldMove) running(action string) *corev1.Pod {
	for _, pod := range m.Helpers(kit.ActionLabel + "=" + action) {
		if statuses := pod.Status.ContainerStatuses; len(statuses) > 0 && statuses[0].State.Running != nil {
			return &pod
		}
	}
	return nil
}

func (m *heldMove) releaseAll() {
	openGate(m.Env, m.to)
	m.Must(os.RemoveAll(kit.SharedPath(m.Shared + "/linger")))
	m.OnNode(m.from, `umount "$1" 2>/dev/null || true`, m.Dir+"/in-use")
}

// wantOnly checks that the claim ends Bound to one complete copy, and that nothing is left on the other node.
func (m *heldMove) wantOnly(node, other string) {
	m.T.Helper()
	m.AwaitPVGone(volume.MovePVName(m.pv.Name))
	pv := m.AwaitBound("db")
	if pv.Spec.ClaimRef.UID != m.pv.Spec.ClaimRef.UID || kit.NodeOf(pv) != node || volume.Fenced(pv) {
		m.T.Fatalf("the PV is %+v", pv)
	}
	wantCounting(m.Env, node, kit.DirOf(pv))
	purgeVacated(m.Env)
	wantNoFiles(m.Env, other, m.Base)
	wantNoEvent(m.Env, "db", "NodeLost")
	if files := m.OnNode(node, `cat "$1"/*/*.json`, m.Base+"/"+metadataDir); strings.Contains(files, "unfinishedCopy") {
		m.T.Errorf("the metadata is %s", files)
	}
}

func (m *heldMove) surviveInEachStep(fault func(move.Phase)) {
	m.T.Helper()
	for _, phase := range heldPhases {
		m.reach(phase)
		fault(phase)
	}
	m.releaseAll()
	m.wantOnly(m.to, m.from)
}

func TestMoveSurvivesAKillInEachStep(t *testing.T) {
	t.Parallel()
	for _, victim := range []string{"controller", "move", "send"} {
		t.Run(victim, func(t *testing.T) {
			if testing.Short() && victim == "move" {
				t.Skip("not a short test")
			}
			m := beginHeldMove(kit.Parallel(t), kit.Node2, kit.Node1)
			m.surviveInEachStep(func(move.Phase) {
				if victim == "controller" {
					m.KillController()
					m.StartController()
				} else if pod := m.running(victim); pod != nil {
					m.Signal(pod, "SIGKILL")
					m.Await("the helper's end to show", func() error {
						now := m.running(victim)
						return kit.Expect(now == nil || now.UID != pod.UID, "it runs")
					})
				}
			})
		})
	}
}

// withNode2AtEachEnd runs a long test that disturbs Node2, once as the move's source and once as its target.
func withNode2AtEachEnd(t *testing.T, test func(*heldMove)) {
	t.Helper()
	if testing.Short() {
		t.Skip("not a short test")
	}
	for name, nodes := range map[string][2]string{"source": {kit.Node2, kit.Node1}, "target": {kit.Node1, kit.Node2}} {
		t.Run(name, func(t *testing.T) {
			test(beginHeldMove(kit.Exclusive(t), nodes[0], nodes[1]))
		})
	}
}

func TestMoveSurvivesAPowerCutInEachStep(t *testing.T) {
	withNode2AtEachEnd(t, func(m *heldMove) {
		m.surviveInEachStep(func(phase move.Phase) {
			m.PowerOff(kit.Node2)
			if phase == move.LastPass {
				m.AwaitEvent("db", "MoveDelayed", "node node2 is not Ready")
			}
			if phase == move.LastPass && m.to == kit.Node2 {
				wantCounting(m.Env, m.from, kit.DirOf(m.pv))
			}
			m.PowerOn(kit.Node2)
		})
	})
}

// No helper runs in the switch. It is held at its worst moment, and the unit tests end the controller at each of its other writes.
func TestMoveSurvivesFaultsWhileItsClaimHasNoPV(t *testing.T) {
	withNode2AtEachEnd(t, func(m *heldMove) {
		admitPVsOnlyIf(m.Env, m.pv.Name, fmt.Sprintf("request.dryRun || object.metadata.name != '%s' || "+
			"!object.spec.nodeAffinity.required.nodeSelectorTerms[0].matchExpressions.exists(e, has(e.values) && '%s' in e.values)", m.pv.Name, m.to), "not yet")
		m.releaseAll()
		m.AwaitEvent("db", "MoveDelayed", "not yet")
		m.AwaitPVGone(m.pv.Name)
		// It is too late for that.
		adminWant(m.Env, 0, moveArgs(m.Env, "db", "--cancel", "--no-wait"))
		m.KillController()
		m.PowerOff(kit.Node2)
		m.StartController()
		m.Kubectl("delete", "validatingadmissionpolicybinding", m.pv.Name)
		m.AwaitBound("db")
		m.PowerOn(kit.Node2)
		m.wantOnly(m.to, m.from)
	})
}

func TestMoveIsCancelledInEachStep(t *testing.T) {
	t.Parallel()
	for i, last := range heldPhases {
		t.Run(string(last), func(t *testing.T) {
			if testing.Short() && last != move.LastPass {
				t.Skip("not a short test")
			}
			m := beginHeldMove(kit.Parallel(t), kit.Node2, kit.Node1)
			for _, phase := range heldPhases[:i+1] {
				m.reach(phase)
			}
			adminWant(m.Env, 0, moveArgs(m.Env, "db", "--cancel"), "stays at "+kit.DirOf(m.pv)+" on node2")
			m.releaseAll()
			m.wantOnly(m.from, m.to)
		})
	}
}

// The test cluster enforces no NetworkPolicy, so a routing rule refuses the port as one would.
func TestBlockedPortIsNamedAndTheWorkloadKeepsRunning(t *testing.T) {
	if testing.Short() {
		t.Skip("not a short test")
	}
	e := kit.Exclusive(t).InstallWithMoves()
	dir := kit.DirOf(e.Provision("db", kit.Node2))
	startCounter(e, "db")
	pod := e.AwaitRunning("counter-0")
	const rule = "ipproto 6 dport 7443 blackhole"
	e.OnNode(kit.Node1, "ip rule add "+rule)
	defer e.OnNode(kit.Node1, "ip rule delete "+rule+" 2>/dev/null || true")
	adminWant(e, 0, moveArgs(e, "db", "--to-node", kit.Node1, "--yes", "--no-wait"))
	e.AwaitEvent("db", "Warning MoveDelayed", "NetworkPolicy", "7443")
	if e.AwaitRunning("counter-0").UID != pod.UID {
		t.Error("the workload was stopped")
	}
	e.OnNode(kit.Node1, "ip rule delete "+rule)
	e.AwaitEvent("db", "Normal Moved")
	wantCounting(e, kit.Node1, dir)
}

func TestLastPassDoesNotQueueBehindSlowCopies(t *testing.T) {
	e := kit.Parallel(t).InstallWithMoves()
	slow := numbered("slow", 5)
	for _, claim := range slow {
		e.CreateClaim(claim, kit.On(kit.Node2))
	}
	provisionFilled(e, map[string]kit.ClaimOption{"db": kit.OfClass(e.Class)})
	beginFencedMove(e, "db")
	for _, claim := range slow {
		pv := e.AwaitBound(claim)
		e.OnNode(kit.Node2, `head -c 12M /dev/urandom >"$1/f"`, kit.DirOf(pv))
		// Each would take twenty minutes.
		e.Kubectl("annotate", "pv", pv.Name, move.AnnRequest+`={"node": "node1", "bandwidth": 10000}`)
	}
	for _, claim := range slow {
		e.AwaitEvent(claim, "Moving", "copying")
	}
	e.DeletePod("db")
	e.AwaitEvent("db", "Normal Moved")
	for _, claim := range slow {
		awaitMovePhase(e, claim, move.Copying)
	}
	wantServed(e, "db", kit.Node1, "db")
}
