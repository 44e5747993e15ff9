package ownership_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube/kubetest"
	"local-path-provisioner/internal/ownership"
)

// These tests ask as an admin's command does. Those of package reservation add what only the controller knows.

func stateOf(t *testing.T, objects ...runtime.Object) ownership.State {
	t.Helper()
	cache, operations := kubetest.Watch(t, kubetest.Client(append(objects, kubetest.Node("n", "n"), kubetest.Node("m", "m"))...))
	return ownership.State{Cache: cache, Operations: operations}
}

func wantRefusal(t *testing.T, what string, err error, reason string) {
	t.Helper()
	if (err != nil) != (reason != "") || err != nil && !strings.Contains(err.Error(), reason) {
		t.Errorf("%s: got %v, want %q", what, err, reason)
	}
}

func TestMayShareDisk(t *testing.T) {
	on := func(node string) volume.Volume { return kubetest.Volume("other", node, "dir") }
	shared, unplaced, renamed := on("m"), on("m"), on("n")
	shared.Shared, unplaced.Node, renamed.Node.Name = true, volume.Node{}, "old-name"

	s := stateOf(t)
	for name, c := range map[string]struct {
		other          volume.Volume
		volume, orphan bool
	}{
		"the same node":                     {on("n"), true, true},
		"the same node under an old name":   {renamed, true, true},
		"another node":                      {on("m"), false, false},
		"a node that is gone":               {on("gone"), false, true},
		"a shared filesystem":               {shared, true, true},
		"no node at all":                    {unplaced, true, true},
		"another node, in a path of its PV": {kubetest.Volume("other", "m", "pvc-other_ns_other"), false, true},
	} {
		d := ownership.Directory{Volume: kubetest.Volume("db", "n", "dir")}
		if got := s.MayShareDisk(d, c.other); got != c.volume {
			t.Errorf("%s: got %v for a volume", name, got)
		}
		d.Orphan = true
		if got := s.MayShareDisk(d, c.other); got != c.orphan {
			t.Errorf("%s: got %v for an orphan", name, got)
		}
	}
}

func TestMoveHoldsBothOfItsDirectories(t *testing.T) {
	source, target := kubetest.Volume("db", "n", "old"), kubetest.Volume("db", "m", "new")
	target.PV, target.Of = volume.MovePVName(source.PV), source.PV
	record := kubetest.PV(target, corev1.VolumeReleased)
	record.Annotations[volume.AnnMoveSource] = move.Encode(source)

	s := stateOf(t, record)
	for _, c := range []struct{ node, dir, reason string }{
		{"n", "old", "until that move ends"},
		{"m", "new", "until that move ends"},
		{"m", "new/inside", "until that move ends"},
		{"m", "old", ""},
		{"n", "new", ""},
	} {
		d := ownership.Directory{Volume: kubetest.Volume("other", c.node, c.dir)}
		wantRefusal(t, "destroying "+d.Where(), s.MayDestroy(d), c.reason)
		_, err := s.MayTake(d)
		wantRefusal(t, "taking "+d.Where(), err, c.reason)
	}

	source.PV, source.Of = "pvc-db-moved", source.PV
	wantRefusal(t, "destroying what the move has handed over", s.MayDestroy(ownership.Directory{Volume: source}), "")
}

func TestHandMadePVOfTheWholeDiskHoldsOnlyOrphans(t *testing.T) {
	view := kubetest.Volume("view", "n", "")
	view.Base, view.Path = "", kubetest.Base
	s, db := stateOf(t, kubetest.PV(view, corev1.VolumeBound)), kubetest.Volume("db", "n", "db")
	wantRefusal(t, "a volume", s.MayDestroy(ownership.Directory{Volume: db}), "")
	wantRefusal(t, "an orphan", s.MayDestroy(ownership.Directory{Volume: db, Orphan: true}), "PV pvc-view has /base")
}

func TestAlone(t *testing.T) {
	db := kubetest.Volume("db", "n", "ns/db")
	for dir, reason := range map[string]string{
		"ns/db":   "shared with PV pvc-other",
		"ns":      "shared with PV pvc-other",
		"ns/db/x": "shared with PV pvc-other",
		"ns/db2":  "",
	} {
		s := stateOf(t, kubetest.PV(db, corev1.VolumeBound), kubetest.PV(kubetest.Volume("other", "n", dir), corev1.VolumeBound))
		wantRefusal(t, "beside "+dir, s.Alone(ownership.Directory{Volume: db}), reason)
	}
}

// silentNode reports no paths, and fails with err if that is set.
type silentNode struct{ err error }

func (n silentNode) Run(context.Context, task.Task, *task.Guard) (task.Result, error) {
	return task.Result{}, n.err
}

func TestNodeThatCannotTellItsAliasesStopsTheWork(t *testing.T) {
	d := ownership.Directory{Volume: kubetest.Volume("db", "n", "db")}
	for name, c := range map[string]struct {
		node   silentNode
		reason string
	}{
		"a helper that fails":       {silentNode{errors.New("evicted")}, "is another name for /base/db on n: evicted"},
		"an image that is older":    {silentNode{}, "too old to tell"},
		"a node without our binary": {silentNode{task.ErrNoBinary}, ""},
	} {
		_, err := ownership.FindAliases(t.Context(), c.node, d, []string{"/old/db"})
		wantRefusal(t, name, err, c.reason)
	}
}
