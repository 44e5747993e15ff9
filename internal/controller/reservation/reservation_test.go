package reservation_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/reservation"
	"local-path-provisioner/internal/kube/kubetest"
	"local-path-provisioner/internal/ownership"
)

func newStore(t *testing.T, objects ...runtime.Object) *reservation.Store {
	t.Helper()
	return reservation.NewStore(kubetest.Watch(t, kubetest.Client(append(objects, kubetest.Node("n", "n"), kubetest.Node("m", "m"))...)))
}

func reserve(s *reservation.Store, v volume.Volume) error {
	_, err := s.Reserve(ownership.Directory{Volume: v})
	return err
}

func TestReserve(t *testing.T) {
	v := kubetest.Volume("db", "n", "ns/db")
	other := func(node, dir string) volume.Volume { return kubetest.Volume("other", node, dir) }
	bound := func(v volume.Volume) *corev1.PersistentVolume { return kubetest.PV(v, corev1.VolumeBound) }
	earlier, shared, shareable, sharer, rebuilt := other("n", "ns/db"), other("m", "ns/db"), v, other("n", "ns/db"), other("n", "ns/db")
	earlier.Claim.Name, shared.Shared, shareable.Shareable, sharer.Shareable, rebuilt.Node.Name = "db", true, true, true, "old"
	retained, foreign := kubetest.PV(earlier, corev1.VolumeReleased), bound(other("n", ""))
	retained.Spec.PersistentVolumeReclaimPolicy, foreign.Annotations[volume.AnnBase] = corev1.PersistentVolumeReclaimRetain, ""
	teardown := task.ForDelete(other("n", "ns/db"))

	for name, c := range map[string]struct {
		volume volume.Volume
		there  runtime.Object
		want   bool
	}{
		"equal":                         {v, bound(other("n", "ns/db")), false},
		"inside another":                {v, bound(other("n", "ns")), false},
		"around another":                {v, bound(other("n", "ns/db/x")), false},
		"a longer name":                 {v, bound(other("n", "ns/db2")), true},
		"on another node":               {v, bound(other("m", "ns/db")), true},
		"on the node's old name":        {v, bound(rebuilt), false},
		"on a shared filesystem":        {v, bound(shared), false},
		"someone's view of the disk":    {v, foreign, true},
		"own retained":                  {v, retained, true},
		"own, not yet seen as released": {v, bound(earlier), false},
		"both shareable":                {shareable, bound(sharer), true},
		"only the new one shareable":    {shareable, bound(other("n", "ns/db")), false},
		"shareable, but being wiped":    {shareable, kubetest.PV(sharer, corev1.VolumeReleased), false},
		"being made":                    {v, kubetest.Helper(t, task.ForCreate(other("n", "ns/db"), volume.Owner{})).Pod, false},
		"being wiped, its PV gone":      {v, kubetest.Helper(t, teardown, kubetest.Running).Pod, false},
		"wiped":                         {v, kubetest.Helper(t, teardown, kubetest.Exited(0, "")).Pod, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if err := reserve(newStore(t, c.there), c.volume); (err == nil) != c.want {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestReservationHoldsItsDirectoryAndItsSource(t *testing.T) {
	sourcePV := kubetest.PV(kubetest.Volume("source", "n", "source"), corev1.VolumeBound)
	s := newStore(t, sourcePV)
	clone := kubetest.Volume("a", "n", "dir")
	clone.Making.Source.PV = sourcePV.Name
	if err := reserve(s, clone); err != nil {
		t.Fatal(err)
	}
	rival := kubetest.Volume("b", "n", "dir/x")
	if err := s.BeginDelete(of(sourcePV)); err == nil || reserve(s, rival) == nil {
		t.Fatal("the reservation held nothing back")
	}
	s.Forget(clone.PV)
	if err := s.BeginDelete(of(sourcePV)); err != nil || reserve(s, rival) != nil {
		t.Fatal("the forgotten reservation still holds something back")
	}
}

func TestSourceThatIsGoingCannotBeCloned(t *testing.T) {
	source := kubetest.PV(kubetest.Volume("source", "n", "source"), corev1.VolumeReleased)
	clone := kubetest.Volume("a", "n", "dir")
	clone.Making.Source.PV = source.Name
	if reserve(newStore(t, source), clone) == nil {
		t.Fatal("it was reserved")
	}
}

func TestNobodyJoinsADirectoryThatMayBeEmptied(t *testing.T) {
	sharing := func(name string) volume.Reservation {
		v := kubetest.Volume(name, "n", "common")
		v.Shareable = true
		return volume.Reservation{Volume: v}
	}
	clone := sharing("first")
	clone.Making.Source.PV = "source"
	for name, c := range map[string]struct {
		before func(*reservation.Store)
		want   bool
	}{
		"being made":        {func(s *reservation.Store) { s.Resume(sharing("first")) }, true},
		"being copied into": {func(s *reservation.Store) { s.Resume(clone) }, false},
		"being rolled back": {func(s *reservation.Store) { s.BeginRollback(sharing("first")) }, false},
	} {
		s := newStore(t)
		c.before(s)
		if err := reserve(s, sharing("second").Volume); (err == nil) != c.want {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestOnlyAStoredPVPutsADirectoryInUse(t *testing.T) {
	sharer := func(name string) volume.Volume {
		v := kubetest.Volume(name, "n", "common")
		v.Shareable = true
		return v
	}
	for inUse, there := range map[bool]runtime.Object{
		true:  kubetest.PV(sharer("first"), corev1.VolumeBound),
		false: kubetest.Helper(t, task.ForCreate(sharer("first"), volume.Owner{})).Pod,
	} {
		if res, err := newStore(t, there).Reserve(ownership.Directory{Volume: sharer("second")}); err != nil || res.Making.InUse != inUse {
			t.Errorf("beside a %T it is in use: %t, %v", there, res.Making.InUse, err)
		}
	}
}

func TestPhaseAfterATryThatFailed(t *testing.T) {
	const forgotten volume.Phase = -1
	for name, c := range map[string]struct {
		before, want     volume.Phase
		started, offered bool
	}{
		"nothing ran":                   {before: volume.Reserved, offered: true, want: forgotten},
		"a step ran":                    {before: volume.Reserved, started: true, offered: true, want: volume.Creating},
		"a step of an earlier try ran":  {before: volume.Creating, offered: true, want: volume.Creating},
		"its base path left the config": {before: volume.Creating, want: volume.Abandoned},
	} {
		s, v := newStore(t), kubetest.Volume("db", "n", "db")
		s.Failed(volume.Reservation{Volume: v, Phase: c.before}, task.Result{Started: c.started}, c.offered)
		got, ok := s.Get(v.PV)
		if !ok {
			got.Phase = forgotten
		}
		if got.Phase != c.want {
			t.Errorf("%s: phase %d, want %d", name, got.Phase, c.want)
		}
	}
}
