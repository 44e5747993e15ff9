package snapshots

import (
	"context"
	"errors"
	"fmt"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/copies"
)

// Recovery is the objects for a snapshot that only its disk knows of.
type Recovery struct {
	From    Snapshot
	Object  *snapshotv1.VolumeSnapshot
	Content *snapshotv1.VolumeSnapshotContent
}

// PlanRecovery takes the snapshots of one namespace, or of all for "". If some nodes fail, it returns what the others have along with the error.
func PlanRecovery(ctx context.Context, s *admin.Session, inv *admin.Inventory, scope Scope, namespace string) (plans []Recovery, incomplete error) {
	survey, incomplete := Find(ctx, s, inv, scope)
	// One that was taken while the nodes were asked has its content by now.
	if err := s.AddSnapshots(ctx, inv.Cache); err != nil {
		return nil, errors.Join(incomplete, err)
	}
	for _, one := range survey.Snapshots {
		switch state, why := one.State(); {
		case state == Damaged && one.Content == nil:
			s.Note("Passing over the snapshot at %s: %q", copies.Quote(one.Where()), why)
		case state == OnDiskOnly && len(inv.Cache.ContentsAt(one.Stored)) == 0 && (namespace == "" || one.Namespace() == namespace):
			object, content := snapshot.Recovered(one.OnDisk.SnapshotMetadata, one.Stored, s.Provisioner)
			plans = append(plans, Recovery{From: one, Object: object, Content: content})
		}
	}
	return plans, incomplete
}

// Apply can be repeated. The VolumeSnapshot comes first, since a snapshot that has a content no longer counts as lost.
func (r Recovery) Apply(ctx context.Context, s *admin.Session) error {
	api := s.Snapshots.SnapshotV1()
	_, err := api.VolumeSnapshots(r.Object.Namespace).Create(ctx, r.Object, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		err = r.takeName(ctx, s)
	}
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("%w; create the namespace, and run this again", err)
	} else if err != nil {
		return err
	}
	_, err = api.VolumeSnapshotContents().Create(ctx, r.Content, metav1.CreateOptions{})
	return err
}

// takeName deals with a VolumeSnapshot that has the name. Unless an earlier try has made that, the snapshot gets its ID as its name.
func (r Recovery) takeName(ctx context.Context, s *admin.Session) error {
	objects := s.Snapshots.SnapshotV1().VolumeSnapshots(r.Object.Namespace)
	for _, name := range []string{r.Object.Name, r.From.ID} {
		r.Object.Name, r.Content.Spec.VolumeSnapshotRef.Name = name, name
		other, err := objects.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			delete(r.Object.Labels, snapshot.LabelName)
			_, err = objects.Create(ctx, r.Object, metav1.CreateOptions{})
			return err
		}
		if err != nil || r.awaitsContent(other) {
			return err
		}
	}
	return errors.New("its name and its ID are both taken by other VolumeSnapshots")
}

// awaitsContent also takes one on which Kubernetes' snapshot controller has noted that the content is missing.
func (r Recovery) awaitsContent(object *snapshotv1.VolumeSnapshot) bool {
	unbound := object.Status == nil || object.Status.BoundVolumeSnapshotContentName == nil
	return unbound && object.DeletionTimestamp == nil && snapshot.ContentName(object) == r.Content.Name
}
