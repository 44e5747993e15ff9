package job

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

func newDrill(t *testing.T, claims ...string) *rig {
	t.Helper()
	r := newRig(t, claims...)
	r.Drill = true
	return r
}

// wantScratch checks the claims of the scratch PVs that are left.
func (r *rig) wantScratch(want ...string) {
	r.t.Helper()
	pvs, err := r.Fake.CoreV1().PersistentVolumes().List(r.t.Context(), metav1.ListOptions{LabelSelector: volume.LabelScratch})
	admintest.WantError(r.t, "list", err, "")
	var got []string
	for _, pv := range pvs.Items {
		got = append(got, pv.Spec.ClaimRef.Name)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		r.t.Errorf("the scratch claims %q are left, want %q", got, want)
	}
}

func TestADrillChecksEachClaimOfAGroupWhenItIsDue(t *testing.T) {
	r := newDrill(t, "data", "wal")
	r.Add(admintest.Pod("db", "data", "wal"))
	r.DrillInterval = time.Hour
	r.night("")
	r.night("")
	for _, pv := range []string{"pvc-data", "pvc-wal"} {
		if drill, _ := volume.LastDrill(r.PV(pv)); drill.ID != "id0" {
			t.Errorf("%s has the drill %+v", pv, drill)
		}
	}
	if imports := r.Disks.Ran(task.Import); imports != 2 {
		t.Errorf("%d claims were restored", imports)
	}
	r.wantScratch()
}

func TestAScratchClaimTakesNothingFromItsClassThatWouldOutlastIt(t *testing.T) {
	r := newDrill(t, "db")
	class := admintest.Class("class", map[string]string{"onDelete": "archive", "enforceSize": "true", "pathPattern": "{{ .PVC.Labels.team }}"})
	class.ReclaimPolicy = new(corev1.PersistentVolumeReclaimRetain)
	_, err := r.Fake.StorageV1().StorageClasses().Update(t.Context(), class, metav1.UpdateOptions{})
	admintest.WantError(t, "update", err, "")
	r.onImport = func(content string) (string, error) {
		if pv := r.PV(r.made[0].(*corev1.PersistentVolume).Name); pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
			t.Error("the data arrives before the PV would have it removed")
		}
		return content, nil
	}
	r.night("")
	v, claim := volume.FromPV(r.made[0].(*corev1.PersistentVolume)), r.made[1].(*corev1.PersistentVolumeClaim)
	if v.Archive || v.EnforceSize || !strings.HasPrefix(v.Dir(), v.PV) {
		t.Errorf("the volume is %+v", v)
	}
	if claim.Namespace != "system" || claim.OwnerReferences[0].UID != r.Self.UID || claim.Labels[volume.LabelBackup] != volume.BackupOff ||
		claim.Annotations[volume.AnnStandby] != "off" || claim.Annotations[volume.AnnSchedule] != "none" {
		t.Errorf("the claim is %+v", claim.ObjectMeta)
	}
	r.wantScratch()
}

func TestAFailedDrillKeepsTheOlderBackupsAndIsRepeated(t *testing.T) {
	for want, failure := range map[string]error{"differs from the backup": nil, "input/output error": errors.New("input/output error")} {
		r := newDrill(t, "db")
		r.night("")
		faithful := r.onImport
		r.onImport = func(content string) (string, error) { return strings.ToUpper(content), failure }
		r.night(want)
		r.wantStored("[db][db]")
		r.wantStatus("db:DrillFailed")
		r.wantScratch()

		r.onImport, r.DrillInterval = faithful, time.Hour
		r.night("")
		r.wantStored("[db]")
		r.wantStatus("db:OK")
	}
}

func TestADrillLeavesADiskItsReserve(t *testing.T) {
	r := newDrill(t, "db")
	tight := wire.BaseReport{TotalBytes: 1000 << 20, FreeBytes: 160 << 20}
	r.Disks.Show("n1", tight)
	r.Disks.Show("n2", wire.BaseReport{TotalBytes: 200 << 20, FreeBytes: 100 << 20})
	r.night("")
	if node := volume.FromPV(r.made[0].(*corev1.PersistentVolume)).Node.Name; node != "n2" {
		t.Errorf("the scratch claim was on %s", node)
	}
	r.Disks.Show("n2", tight)
	r.night("would leave less than 15% free")
	r.wantStored("[db]")
	if len(r.made) != 2 {
		t.Errorf("it has made %d objects", len(r.made))
	}
}

func TestAnInterruptedDrillRemovesItsClaim(t *testing.T) {
	r := newDrill(t, "db")
	ctx, stop := context.WithCancel(t.Context())
	r.onImport = func(string) (string, error) {
		stop()
		return "", ctx.Err()
	}
	admintest.WantError(t, "the job", r.Run(ctx), "the job was stopped, with 1 of 1")
	r.wantScratch()
	r.wantStatus("db:OK")
}

func TestOnlyTheScratchClaimsOfKilledJobsAreSwept(t *testing.T) {
	r := newDrill(t)
	running := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: "other-job", UID: "running"}}
	r.Add(running)
	for name, left := range map[string]struct {
		owner, namespace string
		uid              types.UID
	}{
		"backup-drill-killed":    {"killed", "system", "bound"},
		"backup-drill-unbound":   {"killed", "system", ""},
		"backup-drill-in-use":    {"running", "system", "bound"},
		"backup-drill-elsewhere": {"killed", "ns", "bound"},
		"mislabelled":            {"killed", "system", "bound"},
	} {
		v := kubetest.Volume(name, "n1", name)
		v.Claim.Namespace, v.Claim.UID = left.namespace, left.uid
		pv := kubetest.PV(v, corev1.VolumeBound)
		pv.Labels, pv.Spec.PersistentVolumeReclaimPolicy = map[string]string{volume.LabelScratch: left.owner}, corev1.PersistentVolumeReclaimRetain
		r.Add(pv)
	}
	r.night("")
	r.wantScratch("backup-drill-elsewhere", "backup-drill-in-use", "mislabelled")
}
