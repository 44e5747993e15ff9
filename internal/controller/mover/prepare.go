package mover

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/switchover"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/moving"
)

// prepare reserves each volume's directories, and makes its target as a new volume would be made.
func (r *run) prepare(ctx context.Context) error {
	m := r.State()
	for _, v := range m.Volumes[1:] {
		if err := kube.EnsureVolume(ctx, r.Client, m.Record(v, r.Cache.Provisioner)); err != nil {
			return err
		}
		record, err := r.Client.CoreV1().PersistentVolumes().Get(ctx, volume.MovePVName(v.Source.PV), metav1.GetOptions{})
		if err != nil {
			return err
		}
		if record.Annotations[move.AnnFirst] != m.Name() {
			return calledOffError{outcome: move.Refused, why: fmt.Sprintf("claim %s is being moved already", v.Source.Claim)}
		}
	}
	if m.HasTarget() {
		return nil
	}
	return r.Each(ctx, r.prepareVolume)
}

func (r *run) prepareVolume(ctx context.Context, i int, v move.Volume) error {
	claim, err := r.Client.CoreV1().PersistentVolumeClaims(v.Source.Claim.Namespace).Get(ctx, v.Source.Claim.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	pv, ok := r.Cache.Volumes.Get(v.Source.PV)
	if !ok {
		return switchover.ErrPVGone
	}
	if err := r.writeSourceMetadata(ctx, i, v.Source.Metadata(volume.OptionsOf(pv), claim.ObjectMeta)); err != nil {
		return err
	}
	// The copy then gives the directory the source's owner and mode, so a pattern that no longer renders is no reason to fail.
	class, _ := moving.Class(r.Cache, v.Source)
	owner, _ := storageclass.Subject{PVName: v.Source.PV, PVC: claim.ObjectMeta}.Owner(class)
	v.Target.LimitID = ""
	result, err := r.Runner.Run(ctx, r.State().Filling(v).Prepare(owner, *v.Target.Metadata(volume.OptionsOf(pv), claim.ObjectMeta)), nil)
	if err == nil && v.Target.EnforceSize && result.LimitID == "" {
		err = fmt.Errorf("the helper did not confirm a limit on %s", v.Target.Where())
	}
	if err != nil {
		return err
	}
	return r.Save(ctx, func(m *move.Move) {
		v := &m.Volumes[i]
		v.Prepared, v.Target.LimitID, v.Target.HasMetadata = true, result.LimitID, result.Recorded
	})
}

// writeSourceMetadata gives a volume its metadata file before it gets a second copy. A disk that takes no more writes is the one
// that most needs leaving, so that goes without.
func (r *run) writeSourceMetadata(ctx context.Context, i int, metadata *wire.Metadata) error {
	m := r.State()
	v := m.Volumes[i]
	if v.Prepared {
		return nil
	}
	write := task.ForMetadata(v.Source, metadata)
	write.Action, write.Subject, write.About = task.Move, m.Subject(v)+"-source", v.Source.Claim.Ref()
	_, err := r.Runner.Run(ctx, write, nil)
	switch {
	case task.Refused(err, wire.Unwritable):
		return nil
	case err != nil || v.Source.HasMetadata:
		return err
	}
	// By this the file is removed with the volume, also if the move is undone.
	if err := kube.PatchVolume(ctx, r.Client, v.Source.PV, kube.Fields{"annotations": kube.Fields{volume.AnnMetadata: "true"}}); err != nil {
		return err
	}
	return r.Save(ctx, func(m *move.Move) { m.Volumes[i].Source.HasMetadata = true })
}
