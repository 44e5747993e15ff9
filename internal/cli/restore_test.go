package cli

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

func recordedCluster(t *testing.T, dirs ...string) *fakeCluster {
	c := newFakeCluster(t, dirs...)
	c.add(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "fast"}, Provisioner: testProvisioner})
	for i := range c.found {
		c.found[i].Owners, c.found[i].Changed, c.found[i].Metadata = "someone", time.Unix(int64(i), 0), &wire.Metadata{
			PV: oldPV, Claim: wire.ClaimMetadata{Namespace: "shop", Name: "db", Labels: map[string]string{"app": "shop"}},
			StorageClass: "fast", Size: "500Gi", AccessModes: []string{"ReadWriteOncePod"}, ReclaimPolicy: "Delete", VolumeType: "local",
		}
	}
	return c
}

func TestRestoreFollowsTheMetadataFileUnlessAFlagSaysOtherwise(t *testing.T) {
	c := recordedCluster(t, "any/path")
	c.want(false, "restore --all --dry-run", "claim shop/db: 500Gi, ReadWriteOncePod, class fast, local, Retain\n", "app: shop", "name: "+oldPV)
	c.want(false, "restore /base/any/path --dry-run --claim x -n y --size 2Gi --class local-path --access-mode ReadWriteOnce --volume-type hostPath",
		"claim y/x: 2Gi, ReadWriteOnce, class local-path, hostPath, Retain\n")
	c.found[0].Metadata.StorageClass = "gone"
	c.refuses("restore --all", "there is no class gone")
	c.found[0].Metadata.Size = "lots"
	c.refuses("restore --all --class fast", `"lots" is not a size`)
	c.refuses("restore --all --reclaim-policy Recycle", "reclaim policy")
	c.want(false, "restore --all --class fast --size 5Gi --reclaim-policy recorded")
	if policy := c.pvs()[0].Spec.PersistentVolumeReclaimPolicy; policy != wipe {
		t.Errorf("the policy is %s", policy)
	}
}

func TestAClaimsNameFromADiskIsChecked(t *testing.T) {
	c := recordedCluster(t, "dir")
	c.found[0].Metadata.Claim.Name = "\x1b[2J"
	if out := c.want(true, "restore --all", "Passing over") + c.want(false, "orphans"); strings.Contains(out, "\x1b") {
		t.Errorf("printed %q", out)
	}
}

func TestRestoreNamesTheNodeOfAVolumeInItsWay(t *testing.T) {
	c := recordedCluster(t, "shop/db")
	c.add(testPV("other", "dead", "shop/db", bound, wipe))
	c.refuses("restore --all", "/base/shop/db on dead")
	c.refuses("restore /base/shop/db", "--to-node n1 --data-is-there")
}

func TestUndeleteTakesTheLatestArchiveUnlessAnOlderHoldsMore(t *testing.T) {
	c := recordedCluster(t, ".archive/"+olderDir, archiveDir, ".archive/"+oldPV+"-moved-abcde_shop_db")
	c.found[0].Metadata.PV = strings.TrimSuffix(olderDir, "_shop_db")
	c.refuses("undelete other", "no archive of claim shop/other")
	c.found[0].Bytes++
	c.refuses("undelete db", "choose one with --archive")
	c.found[0].Bytes--
	c.want(false, "undelete db", "latest of 3", "/base/"+archiveDir+" on n1 restored as claim shop/db: 500Gi")
	if pv := c.pvs()[0]; pv.Spec.PersistentVolumeReclaimPolicy != wipe || !volume.FromPV(&pv).Archive {
		t.Errorf("its next delete would not archive it: %+v", pv)
	}
}

func TestAnArchiveWithoutAFileIsDescribedByThePVThatTimesIt(t *testing.T) {
	c := newFakeCluster(t, archiveDir)
	reminder := testPV("archive-"+oldPV, "n1", archiveDir, released, retain)
	reminder.Spec.StorageClassName, reminder.Spec.AccessModes = "local-path", []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}
	reminder.Spec.Capacity = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("20Gi")}
	c.add(reminder)
	c.want(false, "undelete db", "20Gi, ReadWriteOncePod, class local-path, hostPath, Delete (guessed: volume type)")
}

func TestEachTryToRestoreAnArchiveChoosesTheSamePV(t *testing.T) {
	c := recordedCluster(t, archiveDir)
	try := func() string { return c.want(false, "restore /base/"+archiveDir+" --dry-run") }
	first := try()
	if again := try(); again != first || strings.Contains(first, "name: "+oldPV) {
		t.Errorf("the first try planned\n%s\nand the second\n%s", first, again)
	}
	c.found[0].Changed = time.Unix(1, 0)
	if try() == first {
		t.Error("a later archive at the same path gets the same PV")
	}
}
