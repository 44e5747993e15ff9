//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

func labelled(key, value string) kit.ClaimOption {
	return func(claim *corev1.PersistentVolumeClaim) { claim.Labels = map[string]string{key: value} }
}

// describeClaim gives all that is to come back of a claim and its PV.
func describeClaim(e *kit.Env, name string) string {
	pv, claim := e.AwaitBound(name), e.Claim(name)
	return fmt.Sprint(claim.Labels, claim.Spec.AccessModes, *claim.Spec.StorageClassName, " ", claim.Spec.Resources.Requests.Storage(),
		pv.Spec.Capacity.Storage(), pv.Spec.AccessModes, volume.TypeOf(pv), pv.Spec.PersistentVolumeReclaimPolicy, pv.Annotations[volume.AnnOnDelete], pv.Annotations[volume.AnnArchiveFor])
}

func TestLostClaimsComeBackEqualWithOneCommand(t *testing.T) {
	e := kit.Parallel(t).Install()
	sharing := e.CreateClass(map[string]string{"allowSingleNodeSharing": "true", "pathPattern": byClaimName}, kit.HostPath)
	archiving := e.CreateClass(map[string]string{"onDelete": "archive", "archiveFor": "24h"}, kit.Retain)
	e.CreateClaim("large", kit.On(kit.Node1), kit.Sized("500Gi"), labelled("app", "shop"), kit.Annotated("volumeType", "hostPath"))
	e.CreateClaim("many", kit.On(kit.Node2), kit.Sized("3G"), kit.OfClass(sharing), kit.Accessed(corev1.ReadWriteMany, corev1.ReadOnlyMany))
	e.Provision("grown", kit.Node2, kit.OfClass(archiving))
	request(e, "grown", "20Gi")
	awaitSize(e, "grown", "20Gi")
	e.Await("the metadata file to have the new size", func() error {
		return kit.Expect(e.AwaitBound("grown").Annotations[volume.AnnMetadataOutdated] == "", "it is out of date")
	})
	earlierVolume(e, "rancher", func(*corev1.PersistentVolume) {})
	e.Kubectl("label", "pvc", "many", "added=later")
	adminWant(e, 0, []string{"record", "rancher", "many", "-n", e.Namespace}, "/rancher recorded", "/many recorded")

	before := map[string]string{}
	for _, name := range []string{"large", "many", "grown", "rancher"} {
		pv := e.AwaitBound(name)
		before[name] = describeClaim(e, name)
		e.WriteFile(nodeWith(e, pv), kit.DirOf(pv)+"/name", name)
		adminLose(e, pv)
	}
	if out := adminWant(e, 0, []string{"restore", "--all", "--reclaim-policy", "recorded"}, "/large: 500Gi, ReadWriteOnce").Output(); strings.Contains(out, "guessed") {
		t.Error("something was guessed")
	}
	for name, want := range before {
		wantText(e, "claim "+name, describeClaim(e, name), want)
		pv := e.AwaitBound(name)
		wantFile(e, kit.NodeOf(pv), kit.DirOf(pv)+"/name", name)
	}
	deleteVolume(e, kit.Node2, e.AwaitBound("many"))
}

func nodeWith(e *kit.Env, pv *corev1.PersistentVolume) string {
	if e.Exists(kit.Node1, kit.DirOf(pv)) {
		return kit.Node1
	}
	return kit.Node2
}

func TestRecordedRancherVolumeLeavesNoFile(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithConfig("teardown", `rm -rf "$VOL_DIR"`))
	pv := earlierVolume(e, "db", func(*corev1.PersistentVolume) {})
	adminWant(e, 0, []string{"record"}, "/db recorded")
	awaitFile(e, metadataFile(e.Base, pv))
	deleteVolume(e, kit.Node2, pv)
	wantNoFiles(e, kit.Node2, e.Base)
}

func TestRestoreNamesTheNodeOfAPVThatIsInItsWay(t *testing.T) {
	e := kit.Parallel(t).Install()
	pv := e.Provision("db", kit.Node2)
	e.WriteFile(kit.Node1, kit.DirOf(pv)+"/f", "carried")
	adminWant(e, 1, []string{"restore", "--all"}, "Passing over", "another copy", "`copies db -n "+e.Namespace+"`")
	// Only once the volume is not at its own place may the two be one directory.
	e.OnNode(kit.Node2, `rmdir "$1"`, kit.DirOf(pv))
	adminWant(e, 1, []string{"restore", "--all"}, "Passing over", pv.Name, "on node2", "--to-node node1 --data-is-there")
	adminWant(e, 1, []string{"restore", kit.DirOf(pv), "--claim", "other"}, "on node2", "delete its claim and the PV")
	deleteVolume(e, kit.Node2, pv)
	adminWant(e, 0, []string{"restore", "--all"}, "(guessed: class, volume type, access mode, size)")
}

func TestStatefulSetsClaimIsUndeletedAndArchivedAgain(t *testing.T) {
	e := kit.Parallel(t).Install()
	class := e.CreateClass(map[string]string{"onDelete": "archive", "archiveFor": "168h"})
	set := e.NewStatefulSet(map[string]string{"app": "db"}, e.NewPod("db", "data", "[ -e /data/born ] || hostname -i >/data/born; "+kit.Idle, kit.ScheduledOn(kit.Node2)))
	set.Spec.Template.Spec.Volumes[0].Name, set.Spec.Template.Spec.Containers[0].VolumeMounts[0].Name = "data", "data"
	set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{*e.NewClaim("data", kit.OfClass(class), kit.Sized("20Gi"))}
	e.Apply(set)
	scale := func(replicas string) { e.Kubectl("scale", "statefulset", "db", "--replicas", replicas) }
	remove := func() {
		pv := e.AwaitBound("data-db-0")
		scale("0")
		deleteVolume(e, kit.Node2, pv)
	}
	e.AwaitRunning("db-0")
	e.Exec("db-0", "echo precious >/data/f")
	want := describeClaim(e, "data-db-0")
	remove()
	archive := e.Base + "/.archive/" + e.List(kit.Node2, e.Base+"/.archive")[0]

	scale("1")
	e.AwaitRunning("db-0")
	undelete := []string{"undelete", "data-db-0", "-n", e.Namespace}
	adminWant(e, 1, undelete, "never overwritten", "scale that down", "--archive "+archive)
	remove()
	adminWant(e, 1, undelete, "choose one with --archive", archive)
	adminWant(e, 0, append(undelete, "--archive", archive), "20Gi")
	wantText(e, "the claim", describeClaim(e, "data-db-0"), want)
	scale("1")
	e.AwaitRunning("db-0")
	e.Exec("db-0", "echo again >>/data/f")

	remove()
	adminWant(e, 0, undelete, "latest of 2")
	wantFile(e, kit.Node2, kit.DirOf(e.AwaitBound("data-db-0"))+"/f", "precious\nagain")
}
