package ownership_test

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube/kubetest"
	"local-path-provisioner/internal/ownership"
)

// answers has one letter for each place of the other volume: the same directory, above it, inside it, beside it, and the same path on another node.
// y is yes, w is wait, and k says that the directory is left to the other volume for good.
type answers struct{ destroyReleased, destroyOrphan, take, alone string }

func letter(err error) string {
	if held, ok := errors.AsType[*ownership.HeldError](err); ok && held.Keeper != "" {
		return "k"
	} else if err != nil {
		return "w"
	}
	return "y"
}

func TestEveryKindOfHolderInEveryPlace(t *testing.T) {
	pv := func(phase corev1.PersistentVolumePhase, policy corev1.PersistentVolumeReclaimPolicy) func(volume.Volume) runtime.Object {
		return func(v volume.Volume) runtime.Object {
			pv := kubetest.PV(v, phase)
			pv.Spec.PersistentVolumeReclaimPolicy = policy
			return pv
		}
	}
	helper := func(work func(volume.Volume) task.Task, state corev1.ContainerState) func(volume.Volume) runtime.Object {
		return func(v volume.Volume) runtime.Object {
			return kubetest.Helper(t, work(v), state, state, state).Pod
		}
	}
	someSteps := func(action task.Action) func(volume.Volume) task.Task {
		return func(v volume.Volume) task.Task { return task.On(action, v, "prepare", "limit", "subpaths") }
	}
	predecessor := func(holder func(volume.Volume) runtime.Object) func(volume.Volume) runtime.Object {
		return func(v volume.Volume) runtime.Object {
			v.Claim.Name = "db"
			return holder(v)
		}
	}
	elsewhere := kubetest.Volume("other", "m", "elsewhere")
	record := func(source, target volume.Volume) runtime.Object {
		part := move.Volume{Source: source, Target: target}
		return move.Move{Volumes: []move.Volume{part}}.Record(part, kubetest.Provisioner)
	}
	retired := func(v volume.Volume) runtime.Object {
		v.PV, v.Of = volume.ArchivePVName(v.PV), v.PV
		return pv(corev1.VolumeReleased, corev1.PersistentVolumeReclaimRetain)(v)
	}
	for name, c := range map[string]struct {
		holder func(volume.Volume) runtime.Object
		want   answers
	}{
		"a Bound PV":                {pv(corev1.VolumeBound, corev1.PersistentVolumeReclaimDelete), answers{"kkwyy", "wwwyy", "wwwyy", "wwwyy"}},
		"a PV that is being wiped":  {pv(corev1.VolumeReleased, corev1.PersistentVolumeReclaimDelete), answers{"kkwyy", "wwwyy", "wwwyy", "wwwyy"}},
		"a retained PV":             {pv(corev1.VolumeReleased, corev1.PersistentVolumeReclaimRetain), answers{"kkwyy", "wwwyy", "wwwyy", "wwwyy"}},
		"a retained predecessor":    {predecessor(pv(corev1.VolumeReleased, corev1.PersistentVolumeReclaimRetain)), answers{"kkwyy", "wwwyy", "ywwyy", "wwwyy"}},
		"a predecessor being wiped": {predecessor(pv(corev1.VolumeReleased, corev1.PersistentVolumeReclaimDelete)), answers{"kkwyy", "wwwyy", "wwwyy", "wwwyy"}},
		"a predecessor's old copy":  {predecessor(retired), answers{"kkwyy", "yyyyy", "wwwyy", "wwwyy"}},
		"a move's source":           {func(v volume.Volume) runtime.Object { return record(v, elsewhere) }, answers{"wwwyy", "wwwyy", "wwwyy", "wwwyy"}},
		"a move's target":           {func(v volume.Volume) runtime.Object { return record(elsewhere, v) }, answers{"wwwyy", "wwwyy", "wwwyy", "wwwyy"}},
		"a create that runs":        {helper(someSteps(task.Create), kubetest.Running), answers{"wwwyy", "wwwyy", "wwwyy", "wwwyy"}},
		"a create that has ended":   {helper(someSteps(task.Create), kubetest.Exited(0, "")), answers{"wwwyy", "wwwyy", "wwwyy", "wwwyy"}},
		"a delete that runs":        {helper(someSteps(task.Delete), kubetest.Running), answers{"wwwyy", "wwwyy", "wwwyy", "wwwyy"}},
		"a delete that has ended":   {helper(someSteps(task.Delete), kubetest.Exited(0, "")), answers{"yyyyy", "yyyyy", "yyyyy", "yyyyy"}},
	} {
		t.Run(name, func(t *testing.T) {
			var got answers
			for _, place := range [][2]string{{"n", "ns/db"}, {"n", "ns"}, {"n", "ns/db/inside"}, {"n", "ns/db2"}, {"m", "ns/db"}} {
				s, d := stateOf(t, c.holder(kubetest.Volume("other", place[0], place[1]))), ownership.Directory{Volume: kubetest.Volume("db", "n", "ns/db")}
				_, refusal := s.MayTake(d)
				got.take += letter(refusal)
				got.alone += letter(s.Alone(d))
				d.UID = "released"
				got.destroyReleased += letter(s.MayDestroy(d))
				d.Orphan = true
				got.destroyOrphan += letter(s.MayDestroy(d))
			}
			if got != c.want {
				t.Errorf("got %+v, want %+v", got, c.want)
			}
		})
	}
}

func TestOnlyItsOwnIdleStandInsMayHoldACopyThatIsPromoted(t *testing.T) {
	db := kubetest.Volume("db", "n", "db")
	old := move.Move{Request: move.Request{ID: "m"}}.Vacated(move.Volume{Source: db}, kubetest.Provisioner)
	teardown := kubetest.Helper(t, task.ForDelete(volume.FromPV(old)), kubetest.Running).Pod
	d := ownership.Directory{Volume: db}
	wantRefusal(t, "its own stand-in", stateOf(t, old).AloneButForItself(d), "")
	wantRefusal(t, "its teardown", stateOf(t, old, teardown).AloneButForItself(d), "being archived or removed")
	wantRefusal(t, "another volume", stateOf(t, kubetest.PV(kubetest.Volume("other", "n", "db"), corev1.VolumeBound)).AloneButForItself(d), "shared with")
}
