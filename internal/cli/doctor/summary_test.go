package doctor

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube/kubetest"
)

func summaryOf(t *testing.T, edit func(*Exam), objects ...runtime.Object) Summary {
	t.Helper()
	e, said := examOf(objects...)
	e.Install.Provisioner = kubetest.Provisioner
	edit(&e)
	s, err := e.Summarize(t.Context())
	if err != nil || said.Len() > 0 {
		t.Fatalf("got the error %v, and the findings %q", err, said)
	}
	return s
}

func TestAFeatureThatAnotherImpliesIsNotOff(t *testing.T) {
	for want, flags := range map[string]options.Start{
		"backups, snapshots, standbys, moves, pauses, usage figures, size limits": {},
		"backups, snapshots, usage figures, size limits":                          {Standby: true},
		"": {Backup: options.Backup{On: true}, Snapshots: true, Standby: true, SurveyInterval: time.Hour, AllowQuotas: true},
	} {
		var names []string
		for _, f := range featuresOff(flags) {
			names = append(names, f.Name)
		}
		if got := strings.Join(names, ", "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestClassesThatLackLocalPVsOrArchivesAreNamed(t *testing.T) {
	local, retaining, foreign := admintest.Class("local", nil), admintest.Class("retaining", nil), &storagev1.StorageClass{Provisioner: "another"}
	local.Annotations, retaining.ReclaimPolicy = map[string]string{"defaultVolumeType": "local"}, new(corev1.PersistentVolumeReclaimRetain)
	classes := []runtime.Object{local, retaining, foreign, admintest.Class("archiving", map[string]string{"onDelete": "archive"})}
	for only, want := range map[string]string{"": "local PVs[archiving retaining] archives[local] ", "local": "archives[local] "} {
		var got strings.Builder
		for _, f := range summaryOf(t, func(e *Exam) { e.Class = only }, classes...).Off {
			if len(f.Classes) > 0 {
				fmt.Fprintf(&got, "%s%v ", f.Name, f.Classes)
			}
		}
		if got.String() != want {
			t.Errorf("with --class=%s, got %q, want %q", only, &got, want)
		}
	}
}

func TestOnlyACopyThatExistsCounts(t *testing.T) {
	safe, begun, bare := kubetest.Volume("safe", "n1", "safe"), kubetest.Volume("begun", "n1", "begun"), kubetest.Volume("bare", "n2", "bare")
	safePV, begunPV := kubetest.PV(safe, corev1.VolumeBound), kubetest.PV(begun, corev1.VolumeBound)
	safePV.Annotations[volume.AnnStandbyCopy] = volume.Standby{ID: "s", Copy: kubetest.Volume("safe", "n2", "safe"), Prepared: true}.Encode()
	safePV.Annotations[volume.AnnLastBackup] = move.Encode(volume.Backup{Time: time.Now(), ID: "1", Claim: "ns/safe"})
	begunPV.Annotations[volume.AnnStandbyCopy] = volume.Standby{ID: "b", Copy: kubetest.Volume("begun", "n2", "begun")}.Encode()
	ephemeral := admintest.Bound("scratch", "n1")
	ephemeral[0].(*corev1.PersistentVolumeClaim).OwnerReferences = []metav1.OwnerReference{{Kind: "Pod", Controller: new(true)}}
	drill := admintest.Bound("drill", "n1")
	drill[1].(*corev1.PersistentVolume).Labels = map[string]string{volume.LabelScratch: "true"}
	objects := []runtime.Object{
		kubetest.Node("n1", "n1"),
		ephemeral[0], ephemeral[1], drill[0], drill[1], kubetest.BoundClaim(safe), safePV, kubetest.BoundClaim(begun), begunPV,
		kubetest.BoundClaim(bare), kubetest.PV(bare, corev1.VolumeBound), kubetest.Claim(kubetest.Volume("pending", "n1", "pending")),
	}
	allOn := func(e *Exam) {
		e.Install.Flags.Standby = true
		e.Snapshots = kubetest.SnapshotClient(kubetest.ObjectsOf(kubetest.TakenSnapshot("a", safe, time.Now()), kubetest.BegunSnapshot("a", begun),
			kubetest.TakenSnapshot("a", kubetest.Volume("bare", "dead", "bare"), time.Now()))...)
	}
	for want, edit := range map[string]func(*Exam){
		"3 [ns/bare ns/begun] [ns/bare ns/begun] [ns/bare ns/begun]":                 allOn,
		"2 [ns/begun] [ns/begun] [ns/begun]":                                         func(e *Exam) { allOn(e); e.Node = "n1" },
		"3 [ns/bare ns/begun ns/safe] [ns/bare ns/begun ns/safe] [ns/bare ns/begun]": func(*Exam) {},
	} {
		s := summaryOf(t, edit, objects...)
		if got := fmt.Sprint(s.Claims, s.NoSnapshot, s.NoStandby, s.NoBackup); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
