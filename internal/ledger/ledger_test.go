package ledger_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/clustertest"
	"local-path-provisioner/internal/layout"
	"local-path-provisioner/internal/ledger"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/task"
)

func newLedger(t *testing.T, objects ...runtime.Object) *ledger.Ledger {
	t.Helper()
	return ledger.New(clustertest.Cache(t, append(objects, clustertest.Node("n", "n"), clustertest.Node("m", "m"))...))
}

func TestReserve(t *testing.T) {
	v := clustertest.Volume("db", "n", "ns/db")
	other := func(node, dir string) record.Volume { return clustertest.Volume("other", node, dir) }
	bound := func(v record.Volume) *corev1.PersistentVolume { return clustertest.PV(v, corev1.VolumeBound) }
	earlier, shared, shareable, sharer, rebuilt := other("n", "ns/db"), other("m", "ns/db"), v, other("n", "ns/db"), other("n", "ns/db")
	earlier.Claim.Name, shared.Shared, shareable.Shareable, sharer.Shareable, rebuilt.Node.Name = "db", true, true, true, "old"
	retained, foreign := clustertest.PV(earlier, corev1.VolumeReleased), bound(other("n", ""))
	retained.Spec.PersistentVolumeReclaimPolicy, foreign.Annotations[record.AnnBase] = corev1.PersistentVolumeReclaimRetain, ""
	teardown := task.ForDelete(other("n", "ns/db"))

	for name, c := range map[string]struct {
		volume record.Volume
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
		"shareable, but being wiped":    {shareable, clustertest.PV(sharer, corev1.VolumeReleased), false},
		"being made":                    {v, clustertest.Helper(t, task.ForCreate(other("n", "ns/db"), layout.Owner{})).Pod, false},
		"being wiped, its PV gone":      {v, clustertest.Helper(t, teardown, clustertest.Running).Pod, false},
		"wiped":                         {v, clustertest.Helper(t, teardown, clustertest.Exited(0, "")).Pod, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if err := newLedger(t, c.there).Reserve(ledger.Draft{Volume: c.volume}); (err == nil) != c.want {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestDraftHoldsItsDirectoryAndItsSource(t *testing.T) {
	sourcePV := clustertest.PV(clustertest.Volume("source", "n", "source"), corev1.VolumeBound)
	l := newLedger(t, sourcePV)
	clone := clustertest.Volume("a", "n", "dir")
	clone.Making.Source.PV = sourcePV.Name
	if err := l.Reserve(ledger.Draft{Volume: clone}); err != nil {
		t.Fatal(err)
	}
	rival := ledger.Draft{Volume: clustertest.Volume("b", "n", "dir/x")}
	if err := l.Release(of(sourcePV)); err == nil || l.Reserve(rival) == nil {
		t.Fatal("the draft held nothing back")
	}
	l.Forget(clone.PV)
	if err := l.Release(of(sourcePV)); err != nil || l.Reserve(rival) != nil {
		t.Fatal("the forgotten draft still holds something back")
	}
}

func TestSourceThatIsGoingCannotBeCloned(t *testing.T) {
	source := clustertest.PV(clustertest.Volume("source", "n", "source"), corev1.VolumeReleased)
	clone := clustertest.Volume("a", "n", "dir")
	clone.Making.Source.PV = source.Name
	if newLedger(t, source).Reserve(ledger.Draft{Volume: clone}) == nil {
		t.Fatal("it was reserved")
	}
}

func TestNobodyJoinsADirectoryThatMayBeEmptied(t *testing.T) {
	draft := func(name string) ledger.Draft {
		v := clustertest.Volume(name, "n", "common")
		v.Shareable = true
		return ledger.Draft{Volume: v}
	}
	clone := draft("first")
	clone.Making.Source.PV = "source"
	for name, c := range map[string]struct {
		before func(*ledger.Ledger)
		want   bool
	}{
		"being made":        {func(l *ledger.Ledger) { l.Update(draft("first")) }, true},
		"being copied into": {func(l *ledger.Ledger) { l.Update(clone) }, false},
		"being rolled back": {func(l *ledger.Ledger) { l.Withdraw(draft("first")) }, false},
	} {
		l := newLedger(t)
		c.before(l)
		if err := l.Reserve(draft("second")); (err == nil) != c.want {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestOnlyAStoredPVPutsADirectoryInUse(t *testing.T) {
	sharer := func(name string) record.Volume {
		v := clustertest.Volume(name, "n", "common")
		v.Shareable = true
		return v
	}
	for inUse, there := range map[bool]runtime.Object{
		true:  clustertest.PV(sharer("first"), corev1.VolumeBound),
		false: clustertest.Helper(t, task.ForCreate(sharer("first"), layout.Owner{})).Pod,
	} {
		if draft, err := newLedger(t, there).ReserveUnder(ledger.Draft{Volume: sharer("second")}, nil); err != nil || draft.Making.InUse != inUse {
			t.Errorf("beside a %T it is in use: %t, %v", there, draft.Making.InUse, err)
		}
	}
}
