package kit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"local-path-provisioner/internal/api/snapshot"
)

// SnapshotCRDs returns the path of the manifest that a release carries.
func SnapshotCRDs() string { return Path("dist", "e2e", "snapshot-crds.yaml") }

func writeSnapshotCRDs() error {
	manifest, err := output(exec.Command(Path("deploy", "snapshot-crds")))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(SnapshotCRDs()), 0o755); err != nil {
		return err
	}
	return os.WriteFile(SnapshotCRDs(), []byte(manifest), 0o644)
}

// InstallSnapshotCRDs leaves them for all later tests. The cluster has no snapshot controller.
func (e *Env) InstallSnapshotCRDs() {
	e.T.Helper()
	e.Run("kubectl", "apply", "--server-side", "--filename", SnapshotCRDs())
	e.Await("the snapshot API", func() error {
		_, classes := e.Snapshots.VolumeSnapshotClasses().List(e.Ctx, metav1.ListOptions{})
		_, contents := e.Snapshots.VolumeSnapshotContents().List(e.Ctx, metav1.ListOptions{})
		_, objects := e.Snapshots.VolumeSnapshots(e.Namespace).List(e.Ctx, metav1.ListOptions{})
		return errors.Join(classes, contents, objects)
	})
}

// InstallWithSnapshots is Install with the CRDs, and the shipped components that allow moves and snapshots.
// The default VolumeSnapshotClass has the name Class. Unless an option says otherwise, no snapshot waits for the gap between pauses.
func (e *Env) InstallWithSnapshots(options ...Option) *Env {
	e.T.Helper()
	e.InstallSnapshotCRDs()
	return e.installWith("deploy/move, deploy/snapshots", append([]Option{WithEnv("SNAPSHOT_PAUSE_GAP", "0s")}, options...))
}

// SnapshotOption changes a VolumeSnapshot before it is made.
type SnapshotOption = func(*snapshotv1.VolumeSnapshot)

// CreateSnapshot asks for a snapshot of a claim, by default without naming a class.
func (e *Env) CreateSnapshot(name, claim string, options ...SnapshotOption) *snapshotv1.VolumeSnapshot {
	e.T.Helper()
	object := &snapshotv1.VolumeSnapshot{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: e.Namespace},
		Spec:       snapshotv1.VolumeSnapshotSpec{Source: snapshotv1.VolumeSnapshotSource{PersistentVolumeClaimName: &claim}},
	}
	for _, option := range options {
		option(object)
	}
	object, err := e.Snapshots.VolumeSnapshots(e.Namespace).Create(e.Ctx, object, metav1.CreateOptions{})
	e.Must(err)
	return object
}

// AwaitSnapshot awaits a VolumeSnapshot that is ready, and returns its content.
func (e *Env) AwaitSnapshot(name string) *snapshotv1.VolumeSnapshotContent {
	e.T.Helper()
	var content *snapshotv1.VolumeSnapshotContent
	e.Await("VolumeSnapshot "+name+" to be ready", func() error {
		object, err := e.Snapshots.VolumeSnapshots(e.Namespace).Get(e.Ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		status := ptr.Deref(object.Status, snapshotv1.VolumeSnapshotStatus{})
		if !ptr.Deref(status.ReadyToUse, false) {
			return fmt.Errorf("its status is %s", JSON(status))
		}
		content, err = e.Snapshots.VolumeSnapshotContents().Get(e.Ctx, *status.BoundVolumeSnapshotContentName, metav1.GetOptions{})
		return err
	})
	return content
}

// TakeSnapshot makes a VolumeSnapshot, and returns the path of the directory that has its files.
func (e *Env) TakeSnapshot(name, claim string, options ...SnapshotOption) (tree string) {
	e.T.Helper()
	e.CreateSnapshot(name, claim, options...)
	return e.TreeOf(e.AwaitSnapshot(name))
}

// TreeOf returns the path of the directory that has the files of a content's snapshot.
func (e *Env) TreeOf(content *snapshotv1.VolumeSnapshotContent) string {
	e.T.Helper()
	stored, err := snapshot.ParseHandle(snapshot.HandleOf(content))
	e.Must(err)
	return stored.Tree().Path
}

// DeleteSnapshot asks for a VolumeSnapshot's deletion.
func (e *Env) DeleteSnapshot(name string) {
	e.T.Helper()
	e.Must(e.Snapshots.VolumeSnapshots(e.Namespace).Delete(e.Ctx, name, metav1.DeleteOptions{}))
}

// AwaitSnapshotGone awaits the end of a VolumeSnapshot's deletion.
func (e *Env) AwaitSnapshotGone(name string) {
	e.T.Helper()
	e.Await("VolumeSnapshot "+name+" to go", func() error {
		return Gone(e.Snapshots.VolumeSnapshots(e.Namespace).Get(e.Ctx, name, metav1.GetOptions{}))
	})
}

// FromSnapshot gives a claim a VolumeSnapshot as its data source.
func FromSnapshot(name string) ClaimOption {
	return func(claim *corev1.PersistentVolumeClaim) {
		claim.Spec.DataSource = &corev1.TypedLocalObjectReference{APIGroup: new(snapshotv1.GroupName), Kind: "VolumeSnapshot", Name: name}
	}
}

// removeSnapshots deletes the VolumeSnapshots and contents of the namespaces whose names hold a text, whatever finalizers they have.
func removeSnapshots(text string) error {
	ctx, api := context.Background(), cluster.snapshots
	objects, err := api.VolumeSnapshots(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return ignoreNotFound(err)
	}
	contents, err := api.VolumeSnapshotContents().List(ctx, metav1.ListOptions{})
	if err != nil {
		return ignoreNotFound(err)
	}
	var errs []error
	for _, object := range objects.Items {
		if own := api.VolumeSnapshots(object.Namespace); strings.Contains(object.Namespace, text) {
			errs = append(errs, ignoreNotFound(own.Delete(ctx, object.Name, atOnce())))
			_, err := own.Patch(ctx, object.Name, types.MergePatchType, []byte(noFinalizers), metav1.PatchOptions{})
			errs = append(errs, ignoreNotFound(err))
		}
	}
	for _, content := range contents.Items {
		if strings.Contains(content.Spec.VolumeSnapshotRef.Namespace+" "+content.Spec.Driver, text) {
			errs = append(errs, ignoreNotFound(api.VolumeSnapshotContents().Delete(ctx, content.Name, atOnce())))
			_, err := api.VolumeSnapshotContents().Patch(ctx, content.Name, types.MergePatchType, []byte(noFinalizers), metav1.PatchOptions{})
			errs = append(errs, ignoreNotFound(err))
		}
	}
	return errors.Join(errs...)
}
