package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/orphans"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/podspec"
)

const (
	bound, released = corev1.VolumeBound, corev1.VolumeReleased
	retain, wipe    = corev1.PersistentVolumeReclaimRetain, corev1.PersistentVolumeReclaimDelete

	oldPV      = "pvc-11111111-1111-1111-1111-111111111111"
	oldDir     = oldPV + "_shop_db"
	olderDir   = "pvc-00000000-0000-0000-0000-000000000000_shop_db"
	archiveDir = ".archive/" + oldDir
)

func TestVolumesFollowsTheContextAndTellsEachState(t *testing.T) {
	c := newFakeCluster(t)
	foreign := testPV("foreign", "n1", "f", bound, wipe)
	foreign.Annotations[volume.AnnProvisionedBy] = "another"
	c.add(node("down", false), foreign,
		testPV("a", "down", "a", bound, wipe), testPV("b", "gone", "b", bound, wipe),
		testPV("c", "n1", "c", released, wipe), testPV("archive-d", "n1", archiveDir, released, retain))
	if out := c.want(false, "volumes", "Bound,NodeNotReady", "Bound,NodeGone", "Deleting", "Archived"); strings.Contains(out, "foreign") {
		t.Errorf("another provisioner's volume is listed:\n%s", out)
	}
	c.want(false, "volumes --context other", "No volumes found in namespace other")
	c.want(false, "volumes -n other -o json", `"items": []`)
	c.want(true, "volumes --usage", "<unknown>", "down: the node is not Ready")
	c.want(true, "volumes -o xml", "wide, json, yaml")
}

func TestVolumesSaysWhatADeleteWillDoAlsoAfterAnUninstall(t *testing.T) {
	c := newFakeCluster(t)
	archived := testPV("a", "n1", "a", bound, wipe)
	archived.Annotations[volume.AnnOnDelete] = volume.OnDeleteArchive
	c.add(archived, testPV("b", "n1", "b", bound, wipe), testPV("c", "n1", "c", bound, retain))
	deployments, err := c.client.AppsV1().Deployments("").List(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	for _, d := range deployments.Items {
		if err := c.client.AppsV1().Deployments(d.Namespace).Delete(t.Context(), d.Name, metav1.DeleteOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	table := c.want(false, "volumes -o wide --provisioner-name "+testProvisioner, "ON-DELETE")
	for i, want := range []string{"archive", "wipe", "keep"} {
		if row := strings.Split(table, "\n")[i+1]; !slices.Contains(strings.Fields(row), want) {
			t.Errorf("want %s in %q", want, row)
		}
	}
	c.want(true, "orphans", "no Deployment in this cluster")
}

func TestKubectlsConnectionFlagsApply(t *testing.T) {
	c := newFakeCluster(t)
	c.want(false, "volumes -s https://127.0.0.1:2 --token secret --as admin --as-group ops --request-timeout 7s --tls-server-name api")
	access, err := c.access.ClientConfig()
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintln(access.Host, access.BearerToken, access.Impersonate.UserName, access.Impersonate.Groups, access.Timeout, access.ServerName)
	if want := "https://127.0.0.1:2 secret admin [ops] 7s api\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWhatAnythingHoldsIsNoOrphan(t *testing.T) {
	foreign := testPV("foreign", "n1", "held", bound, wipe)
	foreign.Annotations = nil
	everywhere := testPV("everywhere", "n1", "held", bound, wipe)
	everywhere.Spec.NodeAffinity = nil
	for name, pv := range map[string]*corev1.PersistentVolume{
		"retained":                       testPV("pv", "n1", "held", released, retain),
		"inside it":                      testPV("pv", "n1", "held/inner", bound, wipe),
		"another provisioner's":          foreign,
		"without a node":                 everywhere,
		"of a node that is gone":         testPV("pv", "gone", "held", bound, wipe),
		"of another node, by its own ID": testPV("held", "n2", "held", bound, wipe),
	} {
		t.Run(name, func(t *testing.T) {
			c := newFakeCluster(t, "held")
			c.add(pv)
			c.want(false, "orphans", "No orphans")
			c.refuses("orphans remove /base/held --yes", "is in use")
			c.refuses("restore /base/held --claim db", "is in use")
		})
	}
}

func TestThePathOfAnotherNodesVolumeIsRemovedOnlyFromASeparateDisk(t *testing.T) {
	c := newFakeCluster(t, "shop/db")
	c.add(testPV("pv", "n2", "shop/db", bound, wipe))
	c.want(false, "orphans", "/base/shop/db", "1.5Gi")
	c.refuses("orphans remove /base/shop/db --yes --node n1", "--separate-disks")
	c.want(false, "orphans remove /base/shop/db --yes --separate-disks", "removed")
}

func TestAPVOfAWholeBaseIsNamed(t *testing.T) {
	c := newFakeCluster(t, "dir")
	c.add(testPV("everything", "n1", "", bound, retain))
	c.want(false, "orphans", "No orphans", "Nothing in /base on n1", "PV everything")
}

func TestAHandMadePVHoldsAnArchive(t *testing.T) {
	c := newFakeCluster(t, archiveDir)
	c.add(testPV("by-hand", "n1", archiveDir, corev1.VolumeAvailable, retain))
	c.refuses("orphans remove /base/"+archiveDir+" --yes", "is in use")
}

func TestAVolumeThatIsBeingMadeIsNoOrphan(t *testing.T) {
	c := newFakeCluster(t, "new")
	version, err := config.Files{}.Build(false)
	if err != nil {
		t.Fatal(err)
	}
	helper, err := podspec.Install{Namespace: "system", OwnImage: "ours"}.Build(version, task.ForCreate(testVolume("pv", "n1", "new"), volume.Owner{}))
	if err != nil {
		t.Fatal(err)
	}
	helper.Status.Phase = corev1.PodSucceeded
	c.add(helper)
	c.refuses("orphans remove /base/new --yes", "helper pod")
}

func TestADirectoryThatGetsAPVMeanwhileStays(t *testing.T) {
	for _, during := range []task.Action{admin.ActionScan, admin.ActionRemove} {
		c := newFakeCluster(t, "dir")
		c.before = func(t task.Task) {
			if t.Action == during && t.Volume.Node.Name == "n1" {
				c.add(testPV("pv", "n1", "dir", bound, wipe))
			}
		}
		if during == admin.ActionScan {
			c.want(false, "orphans", "No orphans")
		} else {
			c.want(true, "orphans remove /base/dir --yes", "is in use")
		}
		if len(c.changes) > 0 {
			t.Errorf("ran %+v", c.changes)
		}
	}
}

func TestRemoveNeedsAnAnswerAFullPathAndEveryNode(t *testing.T) {
	c := newFakeCluster(t, "dir")
	c.refuses("orphans remove /base/dir", "nothing was removed")
	c.refuses("orphans remove dir --yes", "full path")
	c.refuses("orphans remove /base/other/../dir --yes", "full path")
	c.refuses("orphans remove /base --yes", "no archive or orphan")
	c.refuses("orphans remove /base/dir --yes --node n9", "no node")
	c.add(node("down", false))
	c.refuses("orphans remove /base/dir --yes", "--node")
	c.want(true, "orphans", "/base/dir", "down: the node is not Ready")
	c.want(false, "orphans remove /base/dir --yes --node n1", "removed")
}

func TestAnArchiveThatIsBeingPurgedIsNotRestored(t *testing.T) {
	c := newFakeCluster(t, archiveDir)
	c.add(testPV("archive-"+oldPV, "n1", archiveDir, released, wipe))
	c.refuses("restore /base/"+archiveDir, "being purged")
}

func TestAPurgeWaitsWhileItsArchiveMovesAndStandsIfThatFails(t *testing.T) {
	c := newFakeCluster(t, archiveDir)
	reminder, due := testPV("archive-"+oldPV, "n1", archiveDir, released, retain), time.Now().Add(time.Second).UTC().Format(time.RFC3339)
	reminder.Annotations[volume.AnnPurgeAfter] = due
	c.add(reminder)
	c.before = func(work task.Task) {
		if at, _ := time.Parse(time.RFC3339, c.pvs()[0].Annotations[volume.AnnPurgeAfter]); !work.Observes() && time.Until(at) < orphans.HoldPurgeFor/2 {
			t.Error("the archive moved while its purge was due")
		}
	}
	c.failure = errors.New("the disk hangs")
	for _, line := range []string{"undelete db -n shop", "restore /base/" + archiveDir, "orphans remove --yes /base/" + archiveDir} {
		c.want(true, line, "the disk hangs")
		if pvs := c.pvs(); len(pvs) != 1 || pvs[0].Annotations[volume.AnnPurgeAfter] != due {
			t.Fatalf("after %s, the PVs are %+v", line, pvs)
		}
	}
	c.failure, c.changes = nil, nil
	c.want(false, "restore /base/"+archiveDir+" -n elsewhere", "restored as claim elsewhere/db")
	pv := c.pvs()[0]
	if len(c.pvs()) != 1 {
		t.Error("the purge is still to come")
	}
	if move := c.changes[0].Request; move.Path != "/base/"+archiveDir || move.Target != volume.PathOf(&pv) || move.MissingOK {
		t.Errorf("moved %+v for a PV at %s", move, volume.PathOf(&pv))
	}
	if pv.Spec.PersistentVolumeReclaimPolicy != retain || pv.Spec.Capacity.Storage().String() != "2Gi" {
		t.Errorf("made %+v", pv.Spec)
	}
}

func TestRestoreRefusesWhatItCannotKeepOrDecide(t *testing.T) {
	c := newFakeCluster(t, oldDir, olderDir, "nameless")
	c.refuses("restore --all", "restore the right one by its path")
	c.refuses("restore --all -n other", "no orphan to restore")
	c.refuses("restore /base/nameless", "--claim")
	c.refuses("restore /base/"+oldDir+" --size 1Gi", "more than --size")
	c.refuses("restore /base/"+oldDir+" --size big", "not a size")
	c.refuses("restore /base/"+oldDir+" --access-mode ReadWriteMany", "allowSingleNodeSharing")
	c.refuses("restore", "either paths")
	c.refuses("restore --all --claim db", "exactly one path")
	c.add(&storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: "limited"}, Provisioner: testProvisioner, Parameters: map[string]string{"enforceSize": "true"},
	})
	c.refuses("restore /base/"+oldDir, "--class: limited, local-path")
	c.refuses("restore /base/"+oldDir+" --class limited", "has no limit")
}

func TestRestoreGoesOnWithoutItsMetadataFileOnlyOnADiskThatCannotTakeIt(t *testing.T) {
	c := newFakeCluster(t, oldDir)
	c.found[0].Owners, c.failure = "the old volume", task.ErrDeleted
	if c.want(true, "restore --all", "restore it again"); len(c.pvs()) > 0 {
		t.Fatal("it made a PV whose deletion the node would refuse")
	}
	c.failure = task.Unwritable(errors.New("adopt failed on n1 (exit 1): no space left on device"))
	if c.want(false, "restore --all", "still names its old volume"); len(c.pvs()) != 1 {
		t.Error("a full disk stopped the restore")
	}
}

func TestRestoreAllLeavesArchivesAlone(t *testing.T) {
	c := newFakeCluster(t, oldDir, ".archive/"+olderDir)
	c.want(false, "restore --all")
	if pvs := c.pvs(); len(pvs) != 1 || pvs[0].Name != oldPV || len(c.changes) > 0 {
		t.Errorf("made %+v and ran %+v", pvs, c.changes)
	}
}

func TestAnArchiveOutsideTheConfigIsLookedForByItsPathOrBase(t *testing.T) {
	for line, fails := range map[string]bool{"orphans --base /old/": false, "restore /old/" + archiveDir: true, "orphans remove /old/" + oldDir: true} {
		c := newFakeCluster(t)
		asked := false
		c.before = func(work task.Task) {
			asked = asked || slices.ContainsFunc(work.Request.Bases, func(base wire.Base) bool { return base.Path == "/old" })
		}
		if c.want(fails, line); !asked {
			t.Errorf("%s: no node was asked about /old", line)
		}
	}
	newFakeCluster(t).refuses("orphans --base /", "below /")
}

func TestRestoreRefusesAnUnfinishedCopyAndASizeThatOverflows(t *testing.T) {
	c := newFakeCluster(t, oldDir)
	c.refuses("restore /base/"+oldDir+" --size 10E", "more than a volume can have")
	c.found[0].UnfinishedCopy = true
	c.want(false, "orphans", "unfinished-copy")
	c.refuses("restore /base/"+oldDir, "unfinished copy")
	c.refuses("restore --all", "unfinished copy")
}
