//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

const mebibyte = 1 << 20

// installWithCapacity gives each node a disk of so many MiB, in the order of kit.Nodes, and installs the chart.
func installWithCapacity(e *kit.Env, sizes []int64, values ...string) map[string]int64 {
	e.T.Helper()
	disks := map[string]int64{}
	for i, node := range kit.Nodes() {
		disks[node] = sizes[i%len(sizes)]
		e.MountDisk(node, e.Base, kit.Tmpfs, fmt.Sprint(disks[node], "M"))
	}
	helmInstall(e, chartDir, "--set", strings.Join(append(values, "capacityScheduling=true"), ","))
	return disks
}

func capacities(e *kit.Env) []storagev1.CSIStorageCapacity {
	e.T.Helper()
	list, err := e.Client.StorageV1().CSIStorageCapacities(e.System).List(e.Ctx, metav1.ListOptions{})
	e.Must(err)
	return list.Items
}

// awaitCapacity wants these MiB, to the nearest one, for the install's class, and no object for any other node.
func awaitCapacity(e *kit.Env, want map[string]int64) {
	e.T.Helper()
	start := time.Now()
	e.Await(fmt.Sprint("the capacities ", want), func() error {
		got := map[string]int64{}
		for _, object := range capacities(e) {
			if node, ok := object.NodeTopology.MatchLabels[corev1.LabelHostname]; ok && object.StorageClassName == e.Class {
				got[node] = (object.Capacity.Value() + mebibyte/2) / mebibyte
			}
		}
		return kit.Expect(maps.Equal(got, want), "they are %v", got)
	})
	e.T.Logf("%v after %s", want, time.Since(start).Round(time.Millisecond))
}

func rescheduled(e *kit.Env) (claims []string) {
	e.T.Helper()
	events, err := e.Client.CoreV1().Events(e.Namespace).List(e.Ctx, metav1.ListOptions{FieldSelector: "reason=ProvisioningFailed"})
	e.Must(err)
	for _, event := range events.Items {
		claims = append(claims, event.InvolvedObject.Name)
	}
	return claims
}

func wantNoneOvercommitted(e *kit.Env, disks map[string]int64) {
	e.T.Helper()
	allocated := map[string]int64{}
	for _, pv := range e.PVs() {
		allocated[kit.NodeOf(&pv)] += pv.Spec.Capacity.Storage().Value() / mebibyte
	}
	e.T.Logf("%v MiB of %v are allocated", allocated, disks)
	for node, size := range disks {
		if allocated[node] > size {
			e.T.Errorf("%s is overcommitted", node)
		}
	}
}

func TestCapacityFollowsVolumesAndDisks(t *testing.T) {
	e := kit.Parallel(t)
	want := installWithCapacity(e, []int64{100, 300}, "allowMove=true")
	awaitCapacity(e, want)
	change := func(node string, by int64) {
		t.Helper()
		want[node] += by
		awaitCapacity(e, want)
	}
	pv := e.Provision("db", kit.Node2, kit.Sized("40Mi"))
	change(kit.Node2, -40)
	request(e, "db", "60Mi")
	awaitSize(e, "db", "60Mi")
	change(kit.Node2, -20)
	adminWant(e, 0, []string{"move", "db", "-n", e.Namespace, "--to-node", kit.Node1, "--yes"})
	want[kit.Node2] += 60
	change(kit.Node1, -60)
	deleteVolume(e, kit.Node1, e.PV(pv.Name))
	change(kit.Node1, 60)

	// This restarts the controller too. No figure may be written meanwhile, or by the surveys of disks that do not change.
	versions := func() (all []string) {
		for _, object := range capacities(e) {
			all = append(all, object.ResourceVersion)
		}
		return all
	}
	before := versions()
	helmRelease(e, "upgrade", chartDir, "--reuse-values", "--set", "surveyInterval=3s")
	e.AwaitController()
	e.Await("a survey of each node", func() error {
		surveys := e.Metrics().Sum("local_path_operations_total", "action=survey", "outcome=success")
		return kit.Expect(int(surveys) > len(want), "there were %v", surveys)
	})
	if after := versions(); !slices.Equal(before, after) {
		t.Errorf("the objects' versions went from %v to %v", before, after)
	}
	e.OnNode(kit.Node1, `head -c 30M /dev/zero >"$1/.other"`, e.Base)
	change(kit.Node1, -30)

	e.Reconfigure(map[string]string{"config.json": kit.JSON(map[string]any{"nodePathMap": []any{map[string]any{"node": kit.Node1, "paths": []string{e.Base}}}})})
	awaitCapacity(e, map[string]int64{kit.Node1: want[kit.Node1]})
	e.CreateClaim("steered")
	e.RunPod("steered", "true")
	if again := rescheduled(e); len(again) > 0 || kit.NodeOf(e.AwaitBound("steered")) != kit.Node1 {
		t.Errorf("a pod went to a node without paths; rescheduled: %q", again)
	}
	helmRelease(e, "uninstall")
	awaitCapacity(e, map[string]int64{})
}

func TestCapacityThatIsFreedByHandReachesAWaitingPod(t *testing.T) {
	e := kit.Parallel(t)
	want := map[string]int64{}
	for _, node := range kit.Nodes() {
		e.MountDisk(node, e.Base, kit.Tmpfs, "40M")
		e.OnNode(node, `mkdir "$1/old" && head -c 30M /dev/zero >"$1/old/f"`, e.Base)
		want[node] = 10
	}
	helmInstall(e, chartDir, "--set", "capacityScheduling=true")
	awaitCapacity(e, want)
	e.CreateClaim("db", kit.Sized("20Mi"))
	e.CreatePod("db", "db", "true")
	e.AwaitEvent("db", "FailedScheduling", "did not have enough free storage")
	adminWant(e, 0, []string{"orphans", "remove", e.Base + "/old", "--node", kit.Node2, "--yes"})
	e.AwaitExit("db")
	wantText(e, "the volume's node", kit.NodeOf(e.AwaitBound("db")), kit.Node2)

	if !slices.ContainsFunc(capacities(e), func(object storagev1.CSIStorageCapacity) bool {
		return object.NodeTopology.MatchLabels["cluster-autoscaler.kubernetes.io/template-node"] == "true" && object.Capacity.Value() == 40*mebibyte
	}) {
		t.Error("cluster-autoscaler's model of a node does not have the size of a disk")
	}
	e.WriteConfig(map[string]string{"config.json": kit.PathsConfig("relative")})
	adminWant(e, 1, []string{"doctor"}, "`helm upgrade` for release "+e.Name)
}

func TestCapacitySchedulingLeavesExistingClassesAlone(t *testing.T) {
	e := kit.Parallel(t)
	helmInstall(e, chartDir)
	old := e.Provision("old", kit.Node2)
	if notes := helmRelease(e, "upgrade", chartDir, "--reuse-values", "--set", "capacityScheduling=true"); !strings.Contains(notes, "delete the class") {
		t.Errorf("the notes do not say how to switch the class:\n%s", notes)
	}
	wantText(e, "the class's provisioner", e.Kubectl("get", "storageclass", e.Class, "-o", "jsonpath={.provisioner}"), e.Provisioner)
	e.Kubectl("delete", "storageclass", e.Class)
	helmRelease(e, "upgrade", chartDir, "--reuse-values")
	e.AwaitController()
	e.CreateClaim("new")
	e.RunPod("new", "true")
	pv := e.AwaitBound("new")

	e.Kubectl("delete", "storageclass", e.Class)
	helmRelease(e, "upgrade", chartDir, "--reuse-values", "--set", "capacityScheduling=false")
	e.AwaitController()
	awaitCapacity(e, map[string]int64{})
	deleteVolume(e, kit.NodeOf(pv), pv)
	deleteVolume(e, kit.Node2, old)
}

func TestCapacityRaceIsRescheduledToTheRightNode(t *testing.T) {
	e := kit.Parallel(t)
	disks := installWithCapacity(e, []int64{150, 650})
	awaitCapacity(e, disks)
	names := numbered("db", 7)
	for _, name := range names {
		e.CreateClaim(name, kit.Sized("100Mi"))
	}
	// All seven are sent to the first node by the same figure, and it has room for one.
	e.KillController()
	for _, name := range names {
		e.CreatePod(name, name, "true", preferNode1)
	}
	for _, name := range names {
		e.Await(name+" to get a node", func() error { return kit.Expect(e.Claim(name).Annotations[kit.SelectedNode] != "", "it has none") })
	}
	e.StartController()
	for _, name := range names {
		e.AwaitExit(name)
	}
	if len(rescheduled(e)) == 0 {
		t.Error("no claim has lost the race")
	}
	wantNoneOvercommitted(e, disks)

	e.CreateClaim("huge", kit.Sized("500Gi"))
	e.CreatePod("huge", "huge", "true")
	e.AwaitEvent("huge", "FailedScheduling", "did not have enough free storage")
	e.Await("the claim to count as stuck", func() error {
		age := e.Metrics().Sum("local_path_oldest_unfinished_seconds", "action=create")
		return kit.Expect(age > 0, "the oldest has waited %v s", age)
	})
}

func TestCapacityKeepsAPodsClaimsOffANodeThatHoldsThemOnlySingly(t *testing.T) {
	e := kit.Parallel(t)
	awaitCapacity(e, installWithCapacity(e, []int64{150, 400}, "watchPods=true"))
	options := []kit.PodOption{preferNode1}
	for _, name := range numbered("db", 3) {
		e.CreateClaim(name, kit.Sized("100Mi"))
		options = append(options, kit.Mount(name, "/"+name))
	}
	e.CreatePod("db", "", "true", options...)
	e.AwaitExit("db")
	if len(rescheduled(e)) == 0 {
		t.Error("the pod was never sent to the small node")
	}
}

func preferNode1(pod *corev1.Pod) {
	first := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{kit.Node1}}
	pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{
		{Weight: 100, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{first}}},
	}}}
}

// `make test-capacity` runs this with three nodes.
func TestCapacityPlacesPodsOneAtATimeWithoutRescheduling(t *testing.T) {
	e, random, pods := kit.Parallel(t), rand.New(rand.NewPCG(1, 0)), 60
	if testing.Short() {
		pods = 10
	}
	var claims [][]int64
	var total int64
	for i := range pods {
		sizes := []int64{[]int64{10, 20, 50, 120}[random.IntN(4)]}
		// The scheduler compares each claim with a node's figure by itself, so pods with several come while every disk has room for all.
		if i < pods/10+1 {
			sizes = []int64{10, 10, 20}[:2+i%2]
		}
		for _, size := range sizes {
			total += size
		}
		claims = append(claims, sizes)
	}
	// The small disks fill up, and the last has the rest and what may be lost to gaps.
	sizes := slices.Repeat([]int64{total / 6}, len(kit.Nodes()))
	sizes[0] = max(sizes[0]/2, 40*int64(pods/10+1))
	sizes[len(sizes)-1] = total - total/6*int64(len(sizes)-2)
	// No claim fits to the byte, since metadata files take a few KiB that only the next probe sees.
	for i := range sizes {
		sizes[i] += 5 - sizes[i]%10
	}
	disks := installWithCapacity(e, sizes, "helperMode=resident")
	awaitCapacity(e, disks)
	for i, sizes := range claims {
		var mounts []kit.PodOption
		for j, size := range sizes {
			name := fmt.Sprint("db-", i, "-", j)
			e.CreateClaim(name, kit.Sized(fmt.Sprint(size, "Mi")))
			mounts = append(mounts, kit.Mount(name, "/"+name))
		}
		e.CreatePod(fmt.Sprint("db-", i), "", "true", mounts...)
		e.AwaitExit(fmt.Sprint("db-", i))
	}
	if again := rescheduled(e); len(again) > 0 {
		t.Errorf("these claims were rescheduled: %q", again)
	}
	wantNoneOvercommitted(e, disks)
}

func TestCapacityCountsSnapshots(t *testing.T) {
	e := withPauses(t)
	e.InstallSnapshotCRDs()
	want := installWithCapacity(e, []int64{100, 100}, "snapshots=true")
	pv := e.Provision("db", kit.Node2, kit.Sized("30Mi"))
	e.OnNode(kit.Node2, `head -c 20M /dev/urandom >"$1/large"`, kit.DirOf(pv))
	e.TakeSnapshot("copy", "db")
	want[kit.Node2] = 100 - 30 - 20
	awaitCapacity(e, want)
	e.DeleteSnapshot("copy")
	want[kit.Node2] += 20
	awaitCapacity(e, want)
}
