package reservation_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/reservation"
	"local-path-provisioner/internal/kube/kubetest"
	"local-path-provisioner/internal/ownership"
)

type objects = []runtime.Object

var (
	releasedAt = metav1.NewTime(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	ourClass   = &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "class"}, Provisioner: kubetest.Provisioner}
)

func of(pv *corev1.PersistentVolume) ownership.Directory {
	return ownership.Directory{Volume: volume.FromPV(pv)}
}

func released(v volume.Volume) *corev1.PersistentVolume {
	pv := kubetest.PV(v, corev1.VolumeReleased)
	pv.Status.LastPhaseTransitionTime = &releasedAt
	return pv
}

// waitingClone returns a claim that was made, some time after the release, to be a copy of the claim db.
func waitingClone(after time.Duration, size string) *corev1.PersistentVolumeClaim {
	claim := kubetest.Claim(kubetest.Volume("copy", "n", "copy"))
	claim.CreationTimestamp = metav1.NewTime(releasedAt.Add(after))
	claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: "db"}
	claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
	return claim
}

func TestMayDestroy(t *testing.T) {
	v := kubetest.Volume("db", "n", "ns/db")
	naming := func(name string) runtime.Object {
		claim := kubetest.Claim(kubetest.Volume(name, "n", ""))
		claim.UID, claim.Spec.VolumeName, claim.Status.Phase = "again", v.PV, corev1.ClaimLost
		return claim
	}
	copying := func(node, source string) runtime.Object {
		clone := kubetest.Volume("copy", node, "copy")
		clone.Making.Source = volume.Source{PV: "pvc-gone", Base: kubetest.Base, Path: kubetest.Base + "/" + source}
		return kubetest.Helper(t, task.ForCreate(clone, volume.Owner{}), kubetest.Running).Pod
	}
	bound := func(node, dir string) runtime.Object {
		return kubetest.PV(kubetest.Volume("other", node, dir), corev1.VolumeBound)
	}
	teardown := kubetest.Helper(t, task.ForDelete(volume.FromPV(released(v))), kubetest.Exited(1, "")).Pod

	// Each case gives the reason for a Released PV, and for the same directory once that PV is gone.
	for name, c := range map[string]struct {
		there      objects
		pv, orphan string
	}{
		"nothing":                           {},
		"its claim, applied again":          {objects{naming("db")}, "names PV", "names PV"},
		"another claim that names it":       {objects{naming("renamed")}, "names PV", "names PV"},
		"a PV of the same directory":        {objects{bound("n", "ns/db")}, "has that directory too", "PV pvc-other has"},
		"a PV inside":                       {objects{bound("n", "ns/db/x")}, "holds the directory", "PV pvc-other has"},
		"a PV on another node":              {objects{bound("m", "ns/db")}, "", ""},
		"a PV on a node that is gone":       {objects{bound("gone", "ns/db")}, "", "PV pvc-other has"},
		"a running clone":                   {objects{copying("n", "ns/db")}, "is being copied", "is being copied"},
		"a running clone of a part":         {objects{copying("n", "ns/db/x")}, "is being copied", "is being copied"},
		"a running clone on another node":   {objects{copying("m", "ns/db")}, "", ""},
		"a waiting clone":                   {objects{waitingClone(0, "1Mi")}, "waits to become a copy", "waits to become a copy"},
		"a clone asked for too late":        {objects{waitingClone(time.Second, "1Mi")}, "", "waits to become a copy"},
		"a clone that is too small":         {objects{waitingClone(0, "1Ki")}, "", "waits to become a copy"},
		"a clone of what is half wiped now": {objects{waitingClone(0, "1Mi"), teardown}, "", "waits to become a copy"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			want := func(err error, reason string) {
				t.Helper()
				if ownership.IsHeld(err) != (reason != "") || err != nil && !strings.Contains(err.Error(), reason) {
					t.Errorf("got %v, want %q", err, reason)
				}
			}
			want(newStore(t, append(objects{ourClass, released(v)}, c.there...)...).MayDestroy(of(released(v))), c.pv)
			want(newStore(t, append(objects{ourClass}, c.there...)...).MayDestroy(ownership.Directory{Volume: v, Orphan: true}), c.orphan)
		})
	}
}

func TestOnlyACloneThatItWasKeptForCopiesAReleasedSource(t *testing.T) {
	source := released(kubetest.Volume("db", "n", "db"))
	clone := kubetest.Volume("copy", "n", "copy")
	clone.Making.Source.PV = source.Name
	if err := reserve(newStore(t, ourClass, source, waitingClone(0, "1Mi")), clone); err != nil {
		t.Errorf("the clone that waited: %v", err)
	}

	cache, operations := kubetest.Watch(t, kubetest.Client(ourClass, source))
	s := reservation.NewStore(cache, operations)
	if err := errors.Join(s.BeginDelete(of(source)), cache.Claims.Informer.GetStore().Add(waitingClone(0, "1Mi"))); err != nil {
		t.Fatal(err)
	}
	if reserve(s, clone) == nil || s.BeginDelete(of(source)) != nil {
		t.Error("a clone that came after the teardown was allowed may copy, or holds it up")
	}
}

func TestOfSharersReleasedTogetherTheLastWipes(t *testing.T) {
	a, b := released(kubetest.Volume("a", "n", "dir")), released(kubetest.Volume("b", "n", "dir"))
	cache, operations := kubetest.Watch(t, kubetest.Client(a, b))
	s := reservation.NewStore(cache, operations)
	first, _ := errors.AsType[*ownership.HeldError](s.BeginDelete(of(a)))
	second, _ := errors.AsType[*ownership.HeldError](s.BeginDelete(of(b)))
	if first == nil || first.Keeper != b.Name || second == nil || second.Keeper != "" {
		t.Fatalf("want the first to leave and the second to wait for that; got %+v and %+v", first, second)
	}
	if err := errors.Join(cache.Volumes.Informer.GetStore().Delete(a), s.BeginDelete(of(b))); err != nil {
		t.Errorf("the last may not wipe: %v", err)
	}
}

// linkedBases is a node on which /old is another name for the base path.
type linkedBases struct{ asked int }

func (n *linkedBases) Run(_ context.Context, t task.Task, _ *task.Guard) (result task.Result, _ error) {
	n.asked++
	for _, other := range t.Request.Others {
		result.Report.Others = append(result.Report.Others, strings.Replace(other, "/old/", kubetest.Base+"/", 1))
	}
	return result, nil
}

func TestVolumesUnderAnotherNameOfTheBaseCount(t *testing.T) {
	v := kubetest.Volume("db", "n", "ns/db")
	for name, c := range map[string]struct {
		base, path  string
		asks, holds bool
	}{
		"the same directory":          {"/old", "/old/ns/db", true, true},
		"a PV that we did not make":   {"", "/old/ns/db", true, true},
		"a directory in it":           {"/old", "/old/ns/db/x", true, true},
		"a directory around it":       {"/old", "/old/ns", true, true},
		"a base that lay deeper":      {"/old/ns", "/old/ns/db", true, true},
		"the same name, another disk": {"/disk", "/disk/ns/db", true, false},
		"another namespace's":         {"/old", "/old/other/db", false, false},
		"a neighbour":                 {"/old", "/old/ns/web", false, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			other := kubetest.Volume("other", "n", "")
			other.Base, other.Path = c.base, c.path
			s, node := newStore(t, kubetest.PV(other, corev1.VolumeBound)), &linkedBases{}
			d, err := s.Directory(t.Context(), node, volume.FromPV(released(v)))
			if err != nil {
				t.Fatal(err)
			}
			_, refusal := s.Reserve(ownership.Directory{Volume: v, Aliases: d.Aliases})
			if held := s.MayDestroy(d); (node.asked > 0) != c.asks || (held != nil) != c.holds || (refusal != nil) != c.holds {
				t.Errorf("asked the node %d times; destroying gives %v, and reserving %v", node.asked, held, refusal)
			}
		})
	}
}
