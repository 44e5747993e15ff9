package snapshotter

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestDeletionPolicies(t *testing.T) {
	for policy, left := range map[snapshotv1.DeletionPolicy]int{"Delete": 0, "Retain": 1} {
		t.Run(string(policy), func(t *testing.T) {
			play(t, func(t *testing.T, w *world) {
				class := kubetest.SnapshotClass()
				class.DeletionPolicy = policy
				_, err := w.api().VolumeSnapshotClasses().Update(t.Context(), class, metav1.UpdateOptions{})
				w.check(err)
				w.settle()
				w.take("a", "data")
				w.failTasks(task.Snapshot, errors.New("no"))
				w.take("failed", "data")
				content := snapshot.ContentName(w.object("a-data"))
				w.delete("a-data")
				w.delete("failed-data")
				w.wantCounts(0, left, left)
				if left > 0 {
					w.deleteContent(content)
					w.wantCounts(0, 0, 1)
				}
			})
		})
	}
}

func TestADeletedContentStaysAsLongAsItsVolumeSnapshot(t *testing.T) {
	a := kubetest.TakenSnapshot("a", data, earlier)
	play(t, func(_ *testing.T, w *world) {
		w.deleteContent(a.Content.Name)
		w.wantRest()
		w.wantReady("a-data")
		w.wantCounts(1, 1, 1)
		w.delete("a-data")
		w.wantCounts(0, 0, 0)
	}, a)
}

func TestAContentThatIsGoneIsNotMadeAgain(t *testing.T) {
	a := kubetest.TakenSnapshot("a", data, earlier)
	play(t, func(_ *testing.T, w *world) {
		w.check(w.snapshots.Tracker().Delete(snapshotv1.SchemeGroupVersion.WithResource("volumesnapshotcontents"), "", a.Content.Name))
		w.settle()
		w.wantNotReady("a-data", "its VolumeSnapshotContent is gone")
		w.delete("a-data")
		w.wantCounts(0, 0, 1)
	}, a)
}

func TestARemovalThatFailsIsTriedAgain(t *testing.T) {
	play(t, func(_ *testing.T, w *world) {
		w.failTasks(task.RemoveSnapshot, errors.New("a helper is reading it"))
		w.delete("a-data")
		w.wantRest()
		w.wantCounts(1, 1, 1)
		w.wantTold("not deleted yet: a helper is reading it")
		w.failTasks(task.RemoveSnapshot, nil)
		w.pass(time.Minute)
		w.wantCounts(0, 0, 0)
	}, kubetest.TakenSnapshot("a", data, earlier))
}

// restoreFrom adds a claim that waits to be made from a VolumeSnapshot.
func (w *world) restoreFrom(source, name string) {
	w.t.Helper()
	_ = w.client.Tracker().Add(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: data.Class}, Provisioner: kubetest.Provisioner}) // It may be there.
	claim := kubetest.Claim(kubetest.Volume(name, "n1", name))
	claim.CreationTimestamp = metav1.Now().Rfc3339Copy()
	claim.Spec.DataSource = &corev1.TypedLocalObjectReference{APIGroup: new(volume.SnapshotGroup), Kind: "VolumeSnapshot", Name: source}
	w.add(claim)
}

func TestASnapshotStaysForAClaimThatAskedInTime(t *testing.T) {
	a := kubetest.TakenSnapshot("a", data, earlier)
	play(t, func(_ *testing.T, w *world) {
		w.restoreFrom("a-data", "in-time")
		w.delete("a-data")
		// Kubernetes' own controller may do this.
		w.deleteContent(a.Content.Name)
		w.wantRest()
		w.wantCounts(1, 1, 1)
		w.wantTold("stays until claim in-time")
		w.restoreFrom("a-data", "late")
		w.deleteClaim("in-time")
		w.wantCounts(0, 0, 0)
	}, a)
}

func TestASnapshotStaysForARollback(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		v := move.Volume{Source: data, Target: kubetest.Volume("data", "n1", "new")}
		record := move.Move{Request: move.Request{ID: "m", Snapshots: map[string]string{data.PV: "a-data"}}, Volumes: []move.Volume{v}}.Record(v, kubetest.Provisioner)
		w.add(record)
		w.delete("a-data")
		w.wantRest()
		w.wantCounts(1, 1, 1)
		w.check(w.client.CoreV1().PersistentVolumes().Delete(t.Context(), record.Name, metav1.DeleteOptions{}))
		w.settle()
		w.wantCounts(0, 0, 0)
	}, kubetest.TakenSnapshot("a", data, earlier))
}

func TestKeep(t *testing.T) {
	play(t, func(_ *testing.T, w *world) {
		for name, keep := range map[string]string{"a": "2h", "unreadable": "2"} {
			asked := newGroup(name, "data")[0]
			asked.Annotations[snapshot.AnnKeep] = keep
			w.create(asked)
		}
		w.pass(119 * time.Minute)
		w.wantCounts(2, 2, 2)
		w.pass(time.Minute)
		w.wantCounts(1, 1, 1)
		w.wantReady("unreadable-data")
		w.wantTold("the snapshot is kept")
	})
}

func (w *world) deleteNode(name string) {
	w.t.Helper()
	w.check(w.client.CoreV1().Nodes().Delete(w.t.Context(), name, metav1.DeleteOptions{}))
	w.settle()
}

func TestASnapshotIsReadyOnlyWhileItsNodeExists(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		w.deleteNode("n1")
		w.wantNotReady("a-data", "no longer exists")
		node := kubetest.Node("n1", "another")
		node.UID = "new"
		w.add(node)
		w.wantNotReady("a-data", "lacks the label")
		w.wantRest()
		_, err := w.client.CoreV1().Nodes().Update(t.Context(), kubetest.Node("n1", "n1"), metav1.UpdateOptions{})
		w.check(err)
		w.settle()
		w.wantReady("a-data")
	}, kubetest.TakenSnapshot("a", data, earlier))
}

func TestADeletedSnapshotWaitsForALostNodeOnlySoLong(t *testing.T) {
	play(t, func(_ *testing.T, w *world) {
		w.deleteNode("n1")
		w.deleteNode("n2")
		w.delete("a-data")
		w.delete("a-far")
		w.pass(grace - time.Minute)
		w.wantCounts(2, 2, 2)
		w.add(kubetest.Node("n2", "n2"))
		w.wantCounts(1, 1, 1)
		w.pass(time.Minute)
		w.wantCounts(0, 0, 1)
		w.wantTold("was not removed: its node no longer exists")
	}, kubetest.TakenSnapshot("a", data, earlier), kubetest.TakenSnapshot("a", far, earlier))
}

// preProvisioned returns a second pair of objects for a snapshot's folder on a node.
func preProvisioned(of kubetest.Snapshot, name, node string) (*snapshotv1.VolumeSnapshot, *snapshotv1.VolumeSnapshotContent) {
	of.OnDisk.Name, of.Stored.Node.Name = name, node
	return snapshot.Recovered(of.OnDisk.SnapshotMetadata, of.Stored, kubetest.Provisioner)
}

func TestPreProvisioned(t *testing.T) {
	a := kubetest.TakenSnapshot("a", data, earlier)
	play(t, func(t *testing.T, w *world) {
		object, content := preProvisioned(a, "found", "n1")
		w.create(object)
		w.createContent(content)
		w.wantNotReady("found", "there is no snapshot at")
		w.with(func() { w.disk[a.Stored.ID] = a.OnDisk })
		w.pass(firstRetry)
		from, err := w.Cache.ReadySnapshot("ns/found", metav1.Now())
		if err != nil || from.Claim.String() != "ns/data" || from.PV != data.PV || from.Bytes() != data.Bytes || !snapshot.TakenAt(from.Content).Equal(earlier) {
			t.Errorf("got %+v, %v", from, err)
		}
		w.wantReady("found")
		w.delete("found")
		w.wantCounts(0, 0, 0)
	})
}

func TestATenantCannotHaveAnothersContent(t *testing.T) {
	theirs := data
	theirs.Claim.Namespace = "other"
	a := kubetest.TakenSnapshot("a", theirs, earlier)
	play(t, func(t *testing.T, w *world) {
		_, unbound := preProvisioned(a, "mine", "n1")
		w.createContent(unbound)
		for content, why := range map[string]string{a.Content.Name: "is not pre-provisioned", unbound.Name: "is to another VolumeSnapshot"} {
			asked := &snapshotv1.VolumeSnapshot{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "mine", Finalizers: []string{snapshot.Finalizer}}}
			asked.Spec.Source.VolumeSnapshotContentName = &content
			w.create(asked)
			w.wantNotReady("mine", why)
			w.patch("mine", kube.Fields{"status": kube.Fields{"readyToUse": true, "boundVolumeSnapshotContentName": content}})
			if from, err := w.Cache.ReadySnapshot("ns/mine", metav1.Now()); err == nil {
				t.Errorf("it can read %+v", from)
			}
			w.delete("mine")
			w.wantCounts(1, 2, 1)
		}
	}, a)
}

func TestAFolderGoesWithTheLastContentThatHasIt(t *testing.T) {
	a := kubetest.TakenSnapshot("a", data, earlier)
	for name, c := range map[string]struct {
		node    string
		prepare func(*world)
	}{
		"by the same handle": {"n1", func(*world) {}},
		"by its node's new name": {"renamed", func(w *world) {
			w.add(kubetest.Node("renamed", "n1"))
			w.deleteNode("n1")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(_ *testing.T, w *world) {
				c.prepare(w)
				object, content := preProvisioned(a, "twin", c.node)
				w.create(object)
				w.createContent(content)
				// The other is being deleted too, and a claim still needs it.
				w.restoreFrom("twin", "copy")
				w.delete("twin")
				w.deleteContent(content.Name)
				w.delete("a-data")
				w.wantCounts(1, 1, 1)
				w.wantTold("has it too")
				w.deleteClaim("copy")
				w.wantCounts(0, 0, 0)
			}, a)
		})
	}
}

func TestDataIsRemovedOnceThoughItsContentCannotBeLetGoAtOnce(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		var patches atomic.Int32
		w.snapshots.PrependReactor("patch", "volumesnapshotcontents", func(clienttesting.Action) (bool, runtime.Object, error) {
			return patches.Add(1) == 1, nil, errors.New("the API server is busy")
		})
		w.delete("a-data")
		w.pass(time.Minute)
		w.wantCounts(0, 0, 0)
		if removals := len(w.tasks(task.RemoveSnapshot)); removals != 1 || patches.Load() < 2 {
			t.Errorf("there were %d removals and %d patches", removals, patches.Load())
		}
	}, kubetest.TakenSnapshot("a", data, earlier))
}

func TestAnotherInstallKeepsItsFinalizer(t *testing.T) {
	theirs := kubetest.TakenSnapshot("a", data, earlier)
	theirs.Content.Spec.Driver = "example.test/other-install"
	play(t, func(_ *testing.T, w *world) {
		w.delete("a-data")
		w.wantCounts(1, 1, 1)
	}, theirs)
}
