package provision

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/controller/nodeloss"
	"local-path-provisioner/internal/controller/reservation"
	"local-path-provisioner/internal/kube/kubetest"
)

// deleteSpare has a Deleter work on a stand-in, and returns whether its directory was wiped, kept for good, or waits.
func deleteSpare(t *testing.T, disks *kubetest.Disks, spare *corev1.PersistentVolume, others ...runtime.Object) string {
	t.Helper()
	spare.UID, spare.Status.Phase = "spare", corev1.VolumeReleased
	client := kubetest.Client(append(others, spare)...)
	cache, operations := kubetest.Watch(t, client)
	recorder, _ := kubetest.Events()
	d := Deleter{
		Env:          loop.Env{Client: client, Cache: cache, Operations: operations, Runner: disks, Events: recorder, Config: func() *config.Version { return kubetest.Version(t, nil) }},
		Reservations: reservation.NewStore(cache, operations), Absence: nodeloss.NewAbsence(client, cache.Nodes, 0),
	}
	v, err := d.Decide(t.Context(), spare, config.Config{})
	if err == nil {
		err = d.Delete(t.Context(), spare, v)
	}
	switch _, kept := errors.AsType[KeptError](err); {
	case disks.Ran(task.Delete)+disks.Ran(task.Disown) > 0:
		return "wiped"
	case kept:
		return "kept"
	}
	return "waits"
}

func TestASpareCopyGoesOnlyAfterABetterOneHasBeenSeen(t *testing.T) {
	source, target := kubetest.Volume("db", "a", "db"), kubetest.Volume("db", "b", "db")
	a, down, bound := kubetest.Node("a", "a"), kubetest.Node("a", "a"), kubetest.PV(source, corev1.VolumeBound)
	down.Status.Conditions = nil
	outdated, claim := bound.DeepCopy(), kubetest.Claim(source)
	outdated.Annotations[volume.AnnDiskState], claim.Spec.VolumeName = string(volume.Outdated), source.PV
	for name, c := range map[string]struct {
		cluster []runtime.Object
		missing bool
		doubt   move.Doubt
		want    string
	}{
		"the source is there":                 {cluster: []runtime.Object{a, bound}, want: "wiped"},
		"it is there again":                   {cluster: []runtime.Object{a, bound}, doubt: move.SourceMissing, want: "wiped"},
		"its disk is missing":                 {cluster: []runtime.Object{a, bound}, missing: true, want: "waits"},
		"its node is down":                    {cluster: []runtime.Object{down, bound}, want: "waits"},
		"its node is gone":                    {cluster: []runtime.Object{bound}, want: "kept"},
		"the disks are ahead":                 {cluster: []runtime.Object{a, outdated}, want: "waits"},
		"its claim lacks its PV":              {cluster: []runtime.Object{a, claim}, want: "waits"},
		"the volume is deleted":               {cluster: []runtime.Object{a}, want: "wiped"},
		"its PV went while it was still lost": {cluster: []runtime.Object{a}, doubt: move.SourceMissing, want: "kept"},
	} {
		disks := &kubetest.Disks{}
		if c.missing {
			disks.Show("a", wire.BaseReport{Refusals: map[string]wire.RefusalError{"db": {Kind: wire.Missing}}})
		}
		spare := move.Move{Request: move.Request{ID: "m"}, Doubt: c.doubt}.Abandoned(move.Volume{Source: source, Target: target}, kubetest.Provisioner)
		if got := deleteSpare(t, disks, spare, append(c.cluster, kubetest.Node("b", "b"))...); got != c.want {
			t.Errorf("%s: the copy is %s, want %s", name, got, c.want)
		}
	}
}

func TestACopyThatMayBeTheLastOutlivesOnlyALaterPromotion(t *testing.T) {
	old, current := kubetest.Volume("db", "a", "db"), kubetest.Volume("db", "b", "db")
	for epoch, want := range map[int64]string{1: "wiped", 2: "kept"} {
		current.Epoch = epoch
		spare := move.Move{Request: move.Request{ID: "m", PurgeSource: true}}.Vacated(move.Volume{Source: old, Target: current}, kubetest.Provisioner)
		spare.Annotations[volume.AnnMayBeLast] = "1"
		cluster := []runtime.Object{kubetest.Node("a", "a"), kubetest.Node("b", "b"), kubetest.PV(current, corev1.VolumeBound)}
		if got := deleteSpare(t, &kubetest.Disks{}, spare, cluster...); got != want {
			t.Errorf("the volume went missing at epoch 1, and is seen at %d: its old copy is %s, want %s", epoch, got, want)
		}
	}
}

func TestAnOldCopyIsNotLookedForOnAnotherNodeOfItsZone(t *testing.T) {
	source, target, b := kubetest.Volume("db", "a", "db"), kubetest.Volume("db", "b", "db"), kubetest.Node("b", "b")
	source.Node.LabelKey, source.Node.LabelValue, b.Labels[corev1.LabelTopologyZone] = corev1.LabelTopologyZone, "z", "z"
	spare := move.Move{Request: move.Request{ID: "m"}}.Vacated(move.Volume{Source: source, Target: target}, kubetest.Provisioner)
	disks := &kubetest.Disks{}
	if got := deleteSpare(t, disks, spare, b, kubetest.PV(target, corev1.VolumeBound)); got != "kept" || disks.Ran(task.Archive) > 0 {
		t.Errorf("the directory on b is %s", got)
	}
}
