package cli

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

const usualDir = oldPV + "_shop_db"

// movedCluster has the claim shop/db on n2 at epoch 1, and another directory of that volume at the same path on n1.
func movedCluster(t *testing.T, other wire.Standing) *fakeCluster {
	c := recordedCluster(t, usualDir)
	c.found[0].Metadata.Standing, c.found[0].Identity = other, "on n1"
	pv := testPV(oldPV, "n2", usualDir, bound, wipe)
	pv.Spec.ClaimRef.Name, pv.Annotations[volume.AnnEpoch] = "db", "1"
	c.add(pv, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db"},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: oldPV}, Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound},
	})
	c.verified = map[string]wire.BaseReport{
		"n1": {Copies: []wire.FoundCopy{{Dir: usualDir, PV: oldPV, Standing: other, Changed: time.Now().Add(-3 * time.Hour)}}},
		"n2": {
			Identities: map[string]string{usualDir: "on n2"},
			Copies:     []wire.FoundCopy{{Dir: usualDir, PV: oldPV, Standing: wire.Standing{Role: wire.Current, Epoch: 1}, Changed: time.Now()}},
		},
	}
	return c
}

func TestCopiesListsWhatTheNodesThatAnswerHave(t *testing.T) {
	c := movedCluster(t, wire.Standing{Role: wire.Retired})
	c.add(node("down", false))
	rows := strings.Split(c.want(false, "copies db -n shop", "down: the node is not Ready"), "\n")
	for i, want := range []string{"n2 current 1 true", "n1 retired 0 false 3h consistent"} {
		if got := strings.Join(strings.Fields(rows[i+1]), " "); !strings.HasPrefix(got, want) {
			t.Errorf("row %d is %q, want %q", i, got, want)
		}
	}
}

func TestAnOldCopyAtItsVolumesPathIsAnOrphan(t *testing.T) {
	for _, left := range []wire.Standing{{Role: wire.Retired}, {}} {
		c := movedCluster(t, left)
		c.want(false, "orphans", "/base/"+usualDir)
		c.want(true, "restore --all", "its claim has another copy")
		c.want(false, "orphans remove /base/"+usualDir+" --yes", "removed")
	}
}

func TestOneDirectoryThatTwoNodesSeeIsNoOrphan(t *testing.T) {
	c := movedCluster(t, wire.Standing{Role: wire.Current, Epoch: 1})
	c.found[0].Identity = "on n2"
	c.want(false, "orphans", "No orphans")
	c.refuses("orphans remove /base/"+usualDir+" --yes", "is in use")
}

func TestANewerCopyIsNamedAndNeverRemoved(t *testing.T) {
	c, command := movedCluster(t, wire.Standing{Role: wire.Current, Epoch: 2}), "promote db -n shop --node n1 --path /base/"+usualDir
	c.want(false, "orphans", "newer-copy")
	c.want(false, "copies db -n shop", "the disks are ahead of the cluster", command)
	c.refuses("orphans remove /base/"+usualDir+" --yes --separate-disks", command)
	c.refuses("restore /base/"+usualDir+" --claim other", command)
}

func TestUndeleteListsTheChoicesIfAMoveLeftTheLatestCopy(t *testing.T) {
	moved := ".archive/" + oldPV + "-moved-abcde_shop_db"
	c := recordedCluster(t, ".archive/"+olderDir, moved)
	c.found[0].Metadata.PV = strings.TrimSuffix(olderDir, "_shop_db")
	c.refuses("undelete db -n shop", "left by a move")
	c.want(false, "undelete db -n shop --archive /base/"+moved, "restored as claim shop/db")
}

func TestRestoreOfAllTakesEachVolumesNewestCopyAndPromotesIt(t *testing.T) {
	c := recordedCluster(t, "old", "new")
	c.found[1].Metadata.Standing = wire.Standing{Role: wire.Current, Epoch: 3}
	c.want(false, "restore --all", "Passing over /base/old", "/base/new on n1 restored")
	if pv := c.pvs()[0]; volume.FromPV(&pv).Epoch != 4 || c.changes[0].Request.Metadata.Epoch != 4 {
		t.Errorf("the PV has %v, and its file %+v", pv.Annotations, c.changes[0].Request.Metadata)
	}
}

func TestVolumesSetsArchivesApartAndNamesAMissingVolume(t *testing.T) {
	c := newFakeCluster(t)
	live, archive := testPV("db", "n1", "db", bound, wipe), testPV("archive-"+oldPV, "n1", archiveDir, released, retain)
	live.Annotations[volume.AnnDiskState], archive.Annotations[volume.AnnPurgeAfter] = string(volume.Missing), "2030-01-31T00:00:00Z"
	leaving := testPV(oldPV+"-moved-x", "n1", "old", released, wipe)
	leaving.Annotations[volume.AnnOf], leaving.Annotations[volume.AnnOnDelete] = oldPV, "archive"
	c.add(live, archive, leaving)
	first, second, _ := strings.Cut(c.want(false, "volumes -A -o wide"), "will be purged")
	if !strings.Contains(first, "Bound,Missing") || strings.Contains(first, "Archived") {
		t.Errorf("the live volumes are:\n%s", first)
	}
	if !strings.Contains(second, "2030-01-31") || !strings.Contains(second, "Archiving") || strings.Contains(second, "Retain") || strings.Contains(second, "keep") {
		t.Errorf("the archives are:\n%s", second)
	}
}
