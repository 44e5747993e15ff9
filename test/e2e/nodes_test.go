//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

func TestNodeIsFoundByItsLabelWhateverItsName(t *testing.T) {
	e := kit.Exclusive(t).Install()
	// node2's label is the other node's name, and the other node holds a decoy at every path.
	e.LabelNode(kit.Node1, corev1.LabelHostname, "not-node1")
	e.LabelNode(kit.Node2, corev1.LabelHostname, kit.Node1)
	diskLabel := e.Name + ".example.test/disk"
	e.LabelNode(kit.Node2, diskLabel, kit.Node1)
	e.TaintNode(kit.Node2, corev1.Taint{Key: "example.test/special", Effect: corev1.TaintEffectNoExecute})

	before, after := e.Provision("before", kit.Node2), e.Provision("after", kit.Node2)
	keyed := e.Provision("keyed", kit.Node2, kit.OfClass(e.CreateClass(map[string]string{"nodeAffinityKey": diskLabel})))
	all := []*corev1.PersistentVolume{before, after, keyed}
	for _, pv := range all {
		wantText(e, "the value in the affinity", pv.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values[0], kit.Node1)
		e.WriteFile(kit.Node1, kit.DirOf(pv)+"/f", "decoy")
	}
	deleteVolume(e, kit.Node2, before)

	e.Rebuild(kit.Node2, "rebuilt", kit.Node1)
	e.LabelNode("rebuilt", diskLabel, kit.Node1)
	deleteVolume(e, kit.Node2, after)
	deleteVolume(e, kit.Node2, keyed)
	for _, pv := range all {
		wantFile(e, kit.Node1, kit.DirOf(pv)+"/f", "decoy")
	}
}

func TestHelperStrandedByARebootIsReplaced(t *testing.T) {
	e := kit.Exclusive(t)
	e.Install(kit.WithEnv("ALLOW_UNSAFE_HELPER_POD_TEMPLATE", "true"), kit.WithConfig("helperPod.yaml", editedTemplate(func(spec *corev1.PodSpec) {
		spec.InitContainers = []corev1.Container{{
			Name: "first", Image: kit.Busybox, ImagePullPolicy: corev1.PullIfNotPresent,
			Command:      []string{"sh", "-c", "touch /base/.running; until [ -e /base/.open ]; do sleep 0.1; done"},
			VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/base"}},
		}}
	})))
	e.CreateClaim("db", kit.On(kit.Node2))
	awaitFile(e, e.Base+"/.running")

	// The node loses power between the end of one container and the start of the next.
	tasks := func() int { return strings.Count(e.OnNode(kit.Node2, "ctr -n k8s.io tasks list -q"), "\n") }
	e.StopKubelet(kit.Node2)
	before := tasks()
	e.WriteFile(kit.Node2, e.Base+"/.open", "")
	e.Await("the first container to end", func() error { return kit.Expect(tasks() < before, "it runs") })
	e.PowerOff(kit.Node2)
	e.PowerOn(kit.Node2)

	e.AwaitEvent("db", "sandbox died")
	deleteVolume(e, kit.Node2, e.AwaitBound("db"))
	e.AwaitNoHelpers()
}

func TestRollbackWaitsForTheNodeThatItsClaimStaysOn(t *testing.T) {
	e := kit.Exclusive(t).Install(kit.WithConfig("setup", createLine+gateLine))
	e.WriteFile(kit.Node2, e.Dir+"/other/.open", "")
	claim := e.CreateClaim("db", kit.On(kit.Node2))
	awaitFile(e, usualDir(e, claim))
	e.StopKubelet(kit.Node2)
	e.AwaitEvent("db", "node node2 is not Ready")
	e.Reconfigure(map[string]string{"config.json": kit.PathsConfig(e.Dir + "/other")})
	e.Await("the helper to be stopped", func() error {
		return kit.Expect(slices.ContainsFunc(e.Helpers(), func(pod corev1.Pod) bool { return pod.Spec.ActiveDeadlineSeconds != nil }), "it is not")
	})
	e.StartKubelet(kit.Node2)
	wantText(e, "the base", e.AwaitBound("db").Annotations["local.path.provisioner/base-path"], e.Dir+"/other")
	wantNoVolumes(e, e.Base)
}

func TestDeadNodeHoldsNobodyElseUpAndResumes(t *testing.T) {
	// Few workers, so that the work on the dead node would take them all.
	e := kit.Exclusive(t).Install(kit.WithArgs("--worker-threads=8"), kit.WithEnv("ALLOW_RECREATE", "true"), kit.WithEnv("NODE_GONE_GRACE", "1s"), mayRecreate())
	wiped, rescued := e.Provision("wiped", kit.Node2), e.Provision("rescued", kit.Node2)
	bound := e.Provision("bound", kit.Node2, kit.OfClass(e.CreateClass(map[string]string{"onNodeLoss": "recreate"})))
	e.WriteFile(kit.Node2, kit.DirOf(rescued)+"/f", "data")
	e.AwaitNoHelpers()
	e.PowerOff(kit.Node2)

	e.DeleteClaim("wiped")
	e.DeleteClaim("rescued")
	stuck := numbered("stuck", 12)
	for _, name := range stuck {
		e.CreateClaim(name, kit.On(kit.Node2))
	}
	e.CreatePod("waiting", "bound", "true")
	e.Await("both teardowns to be sent", func() error { return kit.Expect(len(e.Helpers(kit.ActionLabel+"=delete")) == 2, "they are not") })
	e.Provision("healthy", kit.Node1)
	if len(e.Helpers(kit.ActionLabel+"=create")) >= len(stuck) {
		t.Error("every claim of the dead node got a worker")
	}

	setPolicy(e, rescued.Name, corev1.PersistentVolumeReclaimRetain)
	e.Await("the rescued PV's teardown to be withdrawn", func() error {
		return kit.Expect(len(e.Helpers("local.path.provisioner/pv="+rescued.Name)) == 0, "it is still there")
	})
	e.AwaitEvent(stuck[len(stuck)-1], "Warning", "node node2 is not Ready")
	e.AwaitEvent(wiped.Name, "Warning", "node node2 is not Ready")
	e.Holds(2*time.Second, "a claim on a node that is merely NotReady to stay", func() error {
		claim := e.Claim("bound")
		return kit.Expect(claim.UID == bound.Spec.ClaimRef.UID && claim.DeletionTimestamp == nil, "it is being deleted")
	})

	e.PowerOn(kit.Node2)
	for _, name := range stuck {
		e.AwaitBound(name)
	}
	e.AwaitPVGone(wiped.Name)
	e.AwaitRemoved(kit.Node2, kit.DirOf(wiped))
	wantFile(e, kit.Node2, kit.DirOf(rescued)+"/f", "data")
}

func TestAnotherNodeOfTheZoneDoesNotStandInForALostOne(t *testing.T) {
	e := kit.Exclusive(t).Install(kit.WithEnv("NODE_GONE_GRACE", "3s"))
	e.LabelNode(kit.Node1, corev1.LabelTopologyZone, "zone")
	e.LabelNode(kit.Node2, corev1.LabelTopologyZone, "zone")
	class := kit.OfClass(e.CreateClass(map[string]string{"nodeAffinityKey": corev1.LabelTopologyZone}))
	e.CreateClaim("mirrored", kit.On(kit.Node2), class)
	lost, mirrored := e.Provision("lost", kit.Node2, class), e.AwaitBound("mirrored")
	// One stands for a filesystem that the whole zone mounts, and the other for a directory that the kubelet made for a pod.
	e.WriteFile(kit.Node1, metadataFile(e.Base, mirrored), e.ReadFile(kit.Node2, metadataFile(e.Base, mirrored)))
	e.WriteFile(kit.Node1, kit.DirOf(lost)+"/f", "decoy")
	e.WriteFile(kit.Node1, kit.DirOf(mirrored)+"/f", "data")
	e.DeleteNode(kit.Node2)

	e.DeleteClaim("lost")
	deleteVolume(e, kit.Node1, mirrored)
	e.AwaitPVGone(lost.Name)
	e.AwaitEvent(lost.Name, "node node2 no longer exists")
	e.AwaitEvent(lost.Name, "DataNotWiped", "has been gone for 3s")
}
