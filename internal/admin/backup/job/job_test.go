package job

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/admin/backup/catalog"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestASelectedClaimBringsItsGroupAndANewOneIsPickedUp(t *testing.T) {
	r := newRig(t, "wal", "unselected")
	db := map[string]string{"tier": "db"}
	r.addClaim("data", "n1", db)
	r.addClaim("cache", "n1", map[string]string{"tier": "db", volume.LabelBackup: volume.BackupOff})
	r.Add(admintest.Pod("db", "data", "wal", "cache"))
	r.Settings.Selector = "tier=db"
	r.wantStatus("cache:NotSelected data:Waiting unselected:NotSelected wal:Waiting")
	r.night("")
	r.wantStored("[data wal]")

	r.addClaim("new", "n2", db)
	r.night("")
	r.wantStored("[new][data wal]")
	r.wantStatus("cache:NotSelected data:OK new:OK unselected:NotSelected wal:OK")
	if last, _ := volume.LastBackup(r.PV("pvc-wal")); last.ID != r.repository.snapshots[1].ID {
		t.Errorf("the PV names %+v", last)
	}

	r.Settings.MaxAge = 1
	r.wantStatus("cache:NotSelected data:Overdue new:Overdue unselected:NotSelected wal:Overdue")
	r.Settings.Namespaces = []string{"other"}
	r.night("")
	if !strings.Contains(r.Notes(), "nothing to back up") {
		t.Errorf("the notes are %s", r.Notes())
	}
}

func TestEachReplicasBackupNamesAllClaimsOfAStatefulSetThatIsScaledDown(t *testing.T) {
	r := newRig(t, "data-db-0", "data-db-1")
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "db"}}
	set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}}}
	r.Add(set)
	r.night("")
	r.wantStored("[data-db-0][data-db-1]")
	for _, b := range catalog.Of(r.repository.snapshots) {
		if !reflect.DeepEqual(b.Workloads, map[string][]string{"statefulset/db": {"data-db-0", "data-db-1"}}) {
			t.Errorf("%v has the workloads %v", b.Claims(), b.Workloads)
		}
	}
}

func TestAFailingGroupKeepsItsBackupsAndStopsNoOther(t *testing.T) {
	r := newRig(t, "a", "b")
	r.night("")
	before, _ := volume.LastBackup(r.PV("pvc-a"))
	r.broken["a"] = errors.New("the disk is full")
	r.night("no backup of claim ns/a: the disk is full")
	r.night("no backup of claim ns/a")
	r.wantStored("[a][b]")
	r.wantStatus("a:Failed b:OK")
	if now, _ := volume.LastBackup(r.PV("pvc-a")); now != before {
		t.Errorf("the record has become %+v", now)
	}
	delete(r.broken, "a")
	r.night("")
	r.wantStatus("a:OK b:OK")
}

func TestAnInconsistentCopyIsStoredOnlyIfAllowed(t *testing.T) {
	r := newRig(t, "db")
	r.busy["db"] = true
	r.night("files changed")
	r.wantStored("")
	r.AllowInconsistent = true
	r.night("")
	r.wantStatus("db:Inconsistent")
}

func TestWhatCannotBeReadFailsWithoutAHelper(t *testing.T) {
	r := newRig(t, "repository")
	down := kubetest.Node("down", "down")
	down.Status.Conditions = nil
	self := admintest.Pod("job", "repository")
	self.UID = r.Self.UID
	outdated := admintest.Bound("outdated", "n1")
	outdated[1].(*corev1.PersistentVolume).Annotations[volume.AnnDiskState] = string(volume.Outdated)
	r.Add(append(outdated, down, self)...)
	r.addClaim("stranded", "down", nil)
	r.addClaim("lost", "gone", nil)
	err := r.Run(t.Context())
	for _, want := range []string{"ns/stranded: node down is not Ready", "ns/lost: it is at", "on n1 is Outdated", "ns/repository: the job itself mounts it"} {
		admintest.WantError(t, "the job", err, want)
	}
	if ran := r.Changes(); len(ran) > 0 {
		t.Errorf("ran %+v", ran)
	}
}

func TestAClaimThatIsDeletedDuringTheRunIsNoFailure(t *testing.T) {
	r := newRig(t, "a", "b")
	r.Outcome = func(work task.Task, guard *task.Guard) (task.Result, error) {
		admintest.WantError(t, "delete", r.Fake.CoreV1().PersistentVolumeClaims("ns").Delete(t.Context(), "b", metav1.DeleteOptions{}), "")
		return r.onNode(work, guard)
	}
	r.night("")
	r.wantStored("[a]")
}

func TestTheRepositorysFailureIsToldToEachClaim(t *testing.T) {
	r := newRig(t, "a", "b")
	r.Open = func() (Repository, error) { return nil, errors.New("wrong password") }
	r.night("nothing was backed up: wrong password")
	r.wantStatus("a:Failed b:Failed")
}

func TestAKilledJobsLockIsRemoved(t *testing.T) {
	r := newRig(t, "db")
	r.night("")
	r.repository.staleLock = true
	r.night("")
	if r.repository.staleLock {
		t.Error("the lock is still there")
	}
}

func TestAnotherClustersAndAnEarlierVolumesBackupsStay(t *testing.T) {
	r := newRig(t, "db")
	r.night("")
	r.Settings.Cluster = "there"
	r.night("")
	r.night("")
	r.wantStored("[db][db]")

	rebuilt := newRig(t)
	rebuilt.repository = r.repository
	v := kubetest.Volume("db", "n1", "db")
	v.PV = "pvc-empty"
	claim := kubetest.Claim(v)
	claim.Spec.VolumeName = v.PV
	rebuilt.Add(claim, kubetest.PV(v, corev1.VolumeBound))
	rebuilt.night("")
	rebuilt.night("")
	rebuilt.wantStored("[db][db][db]")
	if !strings.Contains(rebuilt.Notes(), "another volume has been backed up as claim ns/db, last in id0") {
		t.Errorf("the notes are %s", rebuilt.Notes())
	}
}

func TestABadSelectorSavesNothing(t *testing.T) {
	r := newRig(t, "db")
	r.Settings.Selector = "tier in db"
	r.night("backup.selector")
	r.wantStored("")
}
