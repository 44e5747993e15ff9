package provision

import (
	"errors"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/kubetest"
)

// restore is a claim of 1Mi, and the snapshot that it is to be made from.
type restore struct {
	kubetest.Snapshot
	claim *corev1.PersistentVolumeClaim
}

func newRestore() restore {
	r := restore{kubetest.TakenSnapshot("a", kubetest.Volume("db", "n1", "db"), time.Now()), kubetest.Claim(kubetest.Volume("copy", "n2", "copy"))}
	r.claim.CreationTimestamp = metav1.Now()
	r.claim.Spec.DataSourceRef = &corev1.TypedObjectReference{APIGroup: new(volume.SnapshotGroup), Kind: "VolumeSnapshot", Name: "a-db"}
	r.request("1Mi")
	return r
}

func (r restore) request(size string) {
	r.claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
}

func TestASnapshotAsDataSource(t *testing.T) {
	deleted := func(after time.Duration) func(restore) {
		return func(r restore) {
			r.Object.DeletionTimestamp = new(metav1.NewTime(r.claim.CreationTimestamp.Add(after)))
		}
	}
	for name, c := range map[string]struct {
		edit  func(restore)
		wrong string
		// waits says that a change of the VolumeSnapshot has the claim tried again.
		waits bool
	}{
		"of the same size":     {edit: func(restore) {}},
		"for a larger claim":   {edit: func(r restore) { r.request("1Gi") }},
		"deleted afterwards":   {edit: deleted(time.Second)},
		"for a smaller claim":  {edit: func(r restore) { r.request("1M") }, wrong: "the restoreSize 1Mi, more than the 1M requested"},
		"in another namespace": {edit: func(r restore) { r.claim.Namespace, r.claim.Spec.DataSourceRef.Namespace = "other", new("ns") }, wrong: "another namespace"},
		"of another kind":      {edit: func(r restore) { r.claim.Spec.DataSourceRef.Kind = "VolumeSnapshotContent" }, wrong: "VolumeSnapshotContent is not supported"},
		"deleted before":       {deleted(-time.Second), "is being deleted", true},
		"missing":              {func(r restore) { r.Object.Name = "b" }, "VolumeSnapshot ns/a-db does not exist", true},
		"not taken":            {func(r restore) { r.Content.Status = nil }, "is not ready yet", true},
		"failed":               {func(r restore) { r.Content.Status.Error = &snapshotv1.VolumeSnapshotError{Message: new("full")} }, "is not ready: full", true},
		"another driver's":     {func(r restore) { r.Content.Spec.Driver = "csi" }, "has no content of provisioner", true},
		"an earlier one's":     {func(r restore) { r.Content.Spec.VolumeSnapshotRef.UID = "earlier" }, "has no content of provisioner", true},
	} {
		r := newRestore()
		c.edit(r)
		cache, _ := kubetest.Unstarted(kubetest.Client())
		if err := errors.Join(cache.ListVolumes(t.Context(), kubetest.Client(kubetest.Node("renamed", "n1"))),
			cache.ListSnapshots(t.Context(), kubetest.SnapshotClient(r.Object, r.Content))); err != nil {
			t.Fatal(err)
		}
		source, err := Resolve(cache, r.claim)
		admintest.WantError(t, name, err, c.wrong)
		if blocked, ok := errors.AsType[*task.BlockedError](err); (ok && blocked.On == snapshot.Cause("ns/a-db")) != c.waits {
			t.Errorf("%s: it waits for %+v", name, blocked)
		}
		if err == nil && (source.Path != r.Stored.Tree().Path || source.Node.Name != "renamed") {
			t.Errorf("%s: the source is at %s", name, source.Where())
		}
	}
}

func TestASnapshotAsDataSourceWhereTheyAreSwitchedOff(t *testing.T) {
	cache, _ := kubetest.Unstarted(kubetest.Client())
	claim := newRestore().claim
	if _, err := Resolve(cache, claim); !errors.Is(err, kube.ErrSnapshotsOff) || ForPopulator(claim) {
		t.Errorf("got %v", err)
	}
}
