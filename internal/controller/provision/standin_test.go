package provision

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube/kubetest"
)

// The policy of a record is put back a moment after an edit, and the Deleter may come first.
func TestTheRecordOfAMoveIsNotDeletedWhateverItsPolicy(t *testing.T) {
	v := move.Volume{Source: kubetest.Volume("db", "a", "db"), Target: kubetest.Volume("db", "b", "db")}
	m := move.Move{Request: move.Request{ID: "m"}, Volumes: []move.Volume{v}}
	for pv, skipped := range map[*corev1.PersistentVolume]bool{m.Record(v, kubetest.Provisioner): true, m.Abandoned(v, kubetest.Provisioner): false} {
		pv.Spec.PersistentVolumeReclaimPolicy, pv.Status.Phase = corev1.PersistentVolumeReclaimDelete, corev1.VolumeReleased
		d := Deleter{Env: loop.Env{Client: kubetest.Client(pv)}}
		if _, err := d.Current(t.Context(), pv); errors.Is(err, task.ErrSkip) != skipped {
			t.Errorf("PV %s gives %v", pv.Name, err)
		}
	}
}
