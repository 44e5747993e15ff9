package cli

import (
	"regexp"
	"strings"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

// takenSnapshot returns one of the claim shop/data, which is five hours old.
func takenSnapshot(name string) kubetest.Snapshot {
	s := kubetest.TakenSnapshot(name, volume.FromPV(testPV("data", "n1", "data", bound, wipe)), time.Now().Add(-5*time.Hour))
	s.Content.Spec.Driver, s.OnDisk.ExclusiveBytes = testProvisioner, 3<<20
	return s
}

// newSnapshotCluster has the claim shop/data on n1, with snapshots and moves switched on.
func newSnapshotCluster(t *testing.T, snapshots ...kubetest.Snapshot) *fakeCluster {
	t.Helper()
	c := newFakeCluster(t)
	deployments := c.client.AppsV1().Deployments("local-path-storage")
	controller, err := deployments.Get(t.Context(), "controller", metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	container := &controller.Spec.Template.Spec.Containers[0]
	container.Command = append(container.Command, "--snapshots", "--allow-move")
	if _, err := deployments.Update(t.Context(), controller, metav1.UpdateOptions{}); err != nil {
		t.Fatal(err)
	}
	c.add(testPV("data", "n1", "data", bound, wipe),
		&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "data"}})
	class := kubetest.SnapshotClass()
	class.Driver = testProvisioner
	c.snapshots = kubetest.SnapshotClient(append(kubetest.ObjectsOf(snapshots...), class)...)
	for _, s := range snapshots {
		c.onDisk = append(c.onDisk, s.OnDisk)
	}
	return c
}

func (c *fakeCluster) wantVolumeSnapshots(want int) {
	c.t.Helper()
	list, err := c.snapshots.SnapshotV1().VolumeSnapshots("").List(c.t.Context(), metav1.ListOptions{})
	if err != nil || len(list.Items) != want {
		c.t.Errorf("got %v, %v; want %d VolumeSnapshots", list, err, want)
	}
}

func TestWrongSnapshotCommands(t *testing.T) {
	c := newSnapshotCluster(t, takenSnapshot("a"))
	for line, text := range map[string]string{
		"snapshot":                                      "name a claim or a workload",
		"snapshot data --all":                           "give either names",
		"snapshot data --name Before":                   "lower-case letters",
		"snapshot data --name=":                         "lower-case letters",
		"snapshot data --name a":                        "exists already",
		"snapshot data --keep 48":                       `--keep: "48" is not a time with its unit`,
		"snapshots data":                                "unknown command",
		"snapshots --node nope":                         `there is no node "nope"`,
		"rollback data":                                 "[to undo]",
		"rollback data --to a --undo":                   "[to undo]",
		"rollback --to a":                               "name a claim or a workload",
		"rollback data --to b":                          `there is no snapshot "b" in namespace shop`,
		"rollback data --to a -n other":                 `there is no snapshot "a" in namespace other`,
		"rollback data --undo":                          "has not been rolled back",
		"export data --file - --path x":                 "--path goes only with --snapshot",
		"export data --file - --snapshot=":              "--snapshot is empty",
		"export data --file - --snapshot a --path ../x": `must not contain ".."`,
		"restore /base/x --snapshots":                   "give either paths",
		"restore --snapshots --node nope":               `there is no node "nope"`,
	} {
		c.refuses(line, text)
	}
	c.wantVolumeSnapshots(1)
}

func TestWhereSnapshotsAreSwitchedOff(t *testing.T) {
	c := newFakeCluster(t)
	c.onDisk = []wire.FoundSnapshot{takenSnapshot("a").OnDisk}
	for _, line := range []string{"snapshot data", "export --snapshot a --file -", "restore --snapshots"} {
		c.refuses(line, "snapshots are switched off: set the chart value snapshots")
	}
	c.refuses("rollback data --to a", "a rollback switches a claim")
	c.want(false, "snapshots", "Only the disks are looked at", "OnDiskOnly", "restore --snapshots")
}

func TestSnapshotDryRunPrintsWhatCanBeApplied(t *testing.T) {
	c := newSnapshotCluster(t)
	c.want(false, "snapshot data --name before --keep 7d --dry-run", "kind: List", "apiVersion: snapshot.storage.k8s.io/v1", "name: before-data", snapshot.AnnKeep+": 7d")
	c.wantVolumeSnapshots(0)
}

func TestSnapshotsTable(t *testing.T) {
	a := takenSnapshot("a")
	c := newSnapshotCluster(t, a)
	for line, want := range map[string]string{
		"snapshots":            "NAME CLAIM STATE AGE NODE ALONE\na data Ready 5h n1 3.0Mi\n",
		"snapshots -A -o wide": "NAMESPACE NAME CLAIM STATE AGE NODE ALONE VOLUMESNAPSHOT HANDLE\nshop a data Ready 5h n1 3.0Mi a-data " + a.Stored.Handle() + "\n",
		"snapshots -n other":   "There are no snapshots in namespace other.\n",
	} {
		if got := regexp.MustCompile(" +").ReplaceAllString(c.want(false, line), " "); got != want {
			t.Errorf("%s prints %q, want %q", line, got, want)
		}
	}
	c.want(false, "snapshots -o json", `"volumeSnapshot": "a-data"`, `"exclusiveBytes": 3145728`)
	c.want(false, "snapshots --node n2 -o json", `"items": []`)
}

func TestWhatIsSaidOfSnapshotsCannotDriveTheTerminal(t *testing.T) {
	const escape = "\x1b[2J"
	failed, lost := takenSnapshot("failed"), takenSnapshot("lost")
	failed.Content.Status = &snapshotv1.VolumeSnapshotContentStatus{Error: &snapshotv1.VolumeSnapshotError{Message: new(escape)}}
	lost.OnDisk.ID, lost.OnDisk.Name, lost.OnDisk.Volume.Claim.Name, lost.OnDisk.Labels[snapshot.LabelName] = escape, escape, escape, escape
	c := newSnapshotCluster(t, failed)
	c.onDisk = append(c.onDisk, lost.OnDisk, wire.FoundSnapshot{SnapshotMetadata: wire.SnapshotMetadata{ID: escape + "2"}, Damage: escape})
	for line, fails := range map[string]bool{
		"snapshots -A -o wide": false, "restore --snapshots --dry-run": false, "rollback data --to failed": true, "export --snapshot failed --file -": true,
	} {
		if out := c.want(fails, line, `\x1b[2J`); strings.Contains(out, escape) {
			t.Errorf("%s prints %q", line, out)
		}
	}
}

func TestRestoreFindsSnapshots(t *testing.T) {
	c := newSnapshotCluster(t)
	c.onDisk = []wire.FoundSnapshot{takenSnapshot("a").OnDisk}
	c.want(false, "restore --snapshots --dry-run", "would be restored as VolumeSnapshot shop/a-data", "kind: VolumeSnapshotContent")
	c.wantVolumeSnapshots(0)
	c.want(false, "restore --all", "restored as VolumeSnapshot shop/a-data")
	c.want(false, "restore --snapshots", "No disk has a snapshot that lacks its objects.")
	c.wantVolumeSnapshots(1)
}

func TestEvacuateNamesTheSnapshotsThatStay(t *testing.T) {
	c := newSnapshotCluster(t, takenSnapshot("a"), takenSnapshot("b"))
	if err := c.client.CoreV1().PersistentVolumes().Delete(t.Context(), "data", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	c.want(false, "evacuate n1 --dry-run", "Left behind: the snapshots of claim shop/data", ": a, b.")
}
