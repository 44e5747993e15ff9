//go:build e2e

package e2e

import (
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

func TestRestartedControllerAdoptsItsHelper(t *testing.T) {
	e := kit.Parallel(t)
	e.Install(kit.WithoutLeaderElection(), kit.WithConfig("setup", createLine+`echo ran >>"$VOL_DIR/runs"`+"\n"+gateLine))
	claim := e.CreateClaim("db", kit.On(kit.Node2))
	awaitFile(e, usualDir(e, claim)+"/runs")
	e.KillController()
	// A controller that chose afresh would now choose another base.
	e.WriteConfig(map[string]string{"config.json": kit.PathsConfig(e.Dir + "/other")})
	e.StartController()
	openGate(e, kit.Node2)

	wantText(e, "the directory", kit.DirOf(e.AwaitBound("db")), usualDir(e, claim))
	wantFile(e, kit.Node2, usualDir(e, claim)+"/runs", "ran")
	e.AwaitNoHelpers()
}

func TestJanitorRollsBackOrphansAndTouchesNothingElse(t *testing.T) {
	e := kit.Parallel(t)
	e.Install(kit.WithoutLeaderElection(), kit.WithConfig("setup",
		createLine+`case $VOL_DIR in *_used) echo data >"$VOL_DIR/f";; esac`+"\n"+gateLine))
	nested := withPattern(e, "a/b/{{ .PVName }}")
	running := e.CreateClaim("running", kit.On(kit.Node2), nested, kit.Annotated("local.path.provisioner/subpaths", "x/y"))
	used := e.CreateClaim("used", kit.On(kit.Node2))
	awaitFile(e, e.Base+"/a/b/"+pvNameOf(running)+"/x/y")
	awaitFile(e, usualDir(e, used)+"/f")
	model := e.AwaitCreator()
	e.KillController()

	bystanders := map[string]map[string]string{"unlabelled": nil, "another": maps.Clone(model.Labels)}
	bystanders["another"]["local.path.provisioner/provisioner"] = "another"
	pods := e.Client.CoreV1().Pods(e.System)
	for name, labels := range bystanders {
		pod := e.NewPod(name, "", "true")
		pod.Namespace, pod.Labels, pod.Annotations = e.System, labels, model.Annotations
		_, err := pods.Create(e.Ctx, pod, metav1.CreateOptions{})
		e.Must(err)
	}
	for _, name := range []string{"running", "used"} {
		e.DeleteClaim(name)
		e.AwaitClaimGone(name)
	}
	e.StartController()

	e.AwaitRemoved(kit.Node2, e.Base+"/a")
	e.AwaitEvent("used", "NotRolledBack", "kept")
	wantFile(e, kit.Node2, usualDir(e, used)+"/f", "data")
	e.Await("our helpers to go", func() error {
		ours := e.Helpers("local.path.provisioner/provisioner!=another")
		return kit.Expect(len(ours) == 0, "%d are left", len(ours))
	})
	for name := range bystanders {
		if pod, err := pods.Get(e.Ctx, name, metav1.GetOptions{}); err != nil || pod.DeletionTimestamp != nil || pod.Spec.ActiveDeadlineSeconds != nil {
			t.Errorf("pod %s was touched: %v", name, err)
		}
	}
	awaitMetric(e, 2, "local_path_janitor_removed_total", "reason=orphaned")
}

func TestFinishedOrphanIsRolledBackThoughItsSidecarHasTheOnlySlot(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithoutLeaderElection(), kit.WithConfig("setup", createLine+gateLine),
		withSidecar(), kit.WithEnv("ALLOW_UNSAFE_HELPER_POD_TEMPLATE", "true"), kit.WithEnv("HELPERS_PER_NODE", "1"))
	claim := e.CreateClaim("db", kit.On(kit.Node2))
	awaitFile(e, usualDir(e, claim))
	e.KillController()
	openGate(e, kit.Node2)
	e.Await("setup to end", func() error {
		statuses := e.AwaitHelper("create", "").Status.ContainerStatuses
		return kit.Expect(slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.State.Terminated != nil }), "it runs")
	})
	e.DeleteClaim("db")
	e.AwaitClaimGone("db")

	restart := time.Now()
	e.StartController()
	e.AwaitRemoved(kit.Node2, usualDir(e, claim))
	e.AwaitNoHelpers()
	t.Logf("pod and directory were gone %s after the restart", time.Since(restart).Round(time.Second))
}

func TestFailedHelperStaysAsTheRecordWhileNoOtherCanStart(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithoutLeaderElection(), kit.WithConfig("setup", createLine+"exit 1"))
	claim := e.CreateClaim("db", kit.On(kit.Node2))
	e.AwaitEvent("db", "setup failed")
	setPodSecurity(e, "baseline")
	e.Kubectl("-n", e.System, "delete", "pod", "-l", kit.ResidentLabel)
	e.AwaitEvent("db", "refused by Pod Security")
	e.KillController()
	e.DeleteClaim("db")
	e.AwaitClaimGone("db")
	setPodSecurity(e, "privileged")
	e.WriteConfig(map[string]string{"setup": createLine})
	e.StartController()
	// Without a resident helper, only new work on the node brings its marks to light.
	e.Provision("other", kit.Node2)
	e.AwaitRemoved(kit.Node2, usualDir(e, claim))
	e.AwaitNoHelpers()
}

func TestDeletedHelperLeaksNothing(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithConfig("setup", createLine+gateLine))
	claim := e.CreateClaim("db", kit.On(kit.Node2))
	awaitFile(e, usualDir(e, claim))
	// The janitor stops it once the claim has gone.
	creator := e.AwaitCreator()
	e.DeleteClaim("db")
	e.AwaitClaimGone("db")
	e.Kubectl("-n", e.System, "delete", "pod", creator.Name, "--wait=false", "--ignore-not-found")
	e.AwaitRemoved(kit.Node2, usualDir(e, claim))
	e.AwaitNoHelpers()
}

func TestDeletedHelperIsReplacedBeforeOtherWork(t *testing.T) {
	const againLine = `[ ! -d "$VOL_DIR" ] || : >"$VOL_DIR/again"` + "\n"
	e := kit.Parallel(t).Install(kit.WithoutLeaderElection(), kit.WithConfig("setup", againLine+createLine+gateLine), kit.WithEnv("HELPERS_PER_NODE", "1"))
	claim := e.CreateClaim("db", kit.On(kit.Node2))
	awaitFile(e, usualDir(e, claim))
	e.CreateClaim("next", kit.On(kit.Node2))
	deleted := e.AwaitCreator()
	e.Kubectl("-n", e.System, "delete", "pod", deleted.Name, "--wait=false")
	// A pod is a record from its creation on. A resident helper writes its record once it has the task.
	if kit.Resident() {
		awaitFile(e, usualDir(e, claim)+"/again")
	} else {
		e.Await("another helper", func() error {
			return kit.Expect(slices.ContainsFunc(e.Helpers(), func(pod corev1.Pod) bool { return pod.UID != deleted.UID }), "there is none")
		})
	}

	e.KillController()
	// A controller that found no record would now choose another base, and leave the first directory behind.
	e.WriteConfig(map[string]string{"config.json": kit.PathsConfig(e.Dir + "/other")})
	e.StartController()
	openGate(e, kit.Node2)
	e.WriteFile(kit.Node2, e.Dir+"/other/.open", "")
	wantText(e, "the directory", kit.DirOf(e.AwaitBound("db")), usualDir(e, claim))
}

func TestClaimThatMovesLeavesNothingBehind(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithConfig("setup", createLine+`[ -e "$VOL_BASE/.open" ]`))
	openGate(e, kit.Node1)
	claim := e.CreateClaim("db", kit.On(kit.Node2))
	e.AwaitEvent("db", "setup failed on node2")
	awaitFile(e, usualDir(e, claim))
	annotateClaim(e, "db", kit.SelectedNode, kit.Node1)
	wantText(e, "the volume's node", kit.NodeOf(e.AwaitBound("db")), kit.Node1)
	wantNoVolumes(e, e.Base)
}

func TestFailingBaseCanBeTakenOutOfTheConfig(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithConfig("setup", createLine+`[ "${VOL_BASE##*/}" = good ]`))
	e.CreateClaim("db", kit.On(kit.Node2))
	e.AwaitEvent("db", "setup failed")
	e.Reconfigure(map[string]string{"config.json": kit.PathsConfig(e.Dir + "/good")})
	wantText(e, "the base", e.AwaitBound("db").Annotations["local.path.provisioner/base-path"], e.Dir+"/good")
	wantNoVolumes(e, e.Base)
}

func TestOverlappingControllersAgree(t *testing.T) {
	e := kit.Parallel(t)
	e.Install(kit.WithoutLeaderElection(), kit.WithReplicas(2), kit.WithConfig("config.json", kit.PathsConfig(e.Dir+"/a", e.Dir+"/b")))
	names := numbered("db", 6)
	for _, name := range names {
		e.CreateClaim(name, kit.On(kit.Node2))
	}
	for _, name := range names {
		e.WriteFile(kit.Node2, kit.DirOf(e.AwaitBound(name))+"/f", name)
	}
	e.AwaitNoHelpers()
	if made := len(volumesIn(e, e.Dir+"/a")) + len(volumesIn(e, e.Dir+"/b")); made != len(names) {
		t.Fatalf("%d directories were made for %d claims", made, len(names))
	}
	e.Kubectl("delete", "pvc", "--all", "--wait=false")
	e.Await("every PV to go", func() error { return kit.Expect(len(e.PVs()) == 0, "%d are left", len(e.PVs())) })
	e.AwaitNoHelpers()
	wantNoVolumes(e, e.Dir+"/a")
	wantNoVolumes(e, e.Dir+"/b")
}
