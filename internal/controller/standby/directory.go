package standby

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/moving"
)

// This file makes, grows and gives up one standby. Its place is on the PV before its directory is made, and stays there until a stand-in has it.

// errChanged says that a PV is no longer as the review has read it.
var errChanged = errors.New("the PV has changed meanwhile")

// annotate changes a member's PV, unless something else has.
func (r *groupReview) annotate(ctx context.Context, m *member, annotations kube.Fields) error {
	patch := move.Encode(kube.Fields{"metadata": kube.Fields{"resourceVersion": m.pv.ResourceVersion, "annotations": annotations}})
	pv, err := r.Client.CoreV1().PersistentVolumes().Patch(ctx, m.PV, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return errChanged
	} else if err != nil {
		return fmt.Errorf("updating PV %s: %w", m.PV, err)
	}
	m.pv, m.HasMetadata = pv, volume.FromPV(pv).HasMetadata
	m.standby, _ = volume.StandbyOf(pv)
	return nil
}

func (r *groupReview) record(ctx context.Context, m *member, standby volume.Standby) error {
	return r.annotate(ctx, m, kube.Fields{volume.AnnStandbyCopy: standby.Encode()})
}

func (r *groupReview) removeAll(ctx context.Context, why string) error {
	for _, m := range r.members {
		if err := r.remove(ctx, m, why); err != nil {
			return err
		}
	}
	return nil
}

func (r *groupReview) remove(ctx context.Context, m *member, why string) error {
	return r.giveUp(ctx, m, Remove, "is removed: "+why)
}

// retire is for a directory that is not what the PV takes it for, and so may hold anything.
func (r *groupReview) retire(ctx context.Context, m *member, why string) error {
	return r.giveUp(ctx, m, Retire, "is given up, and what is there is archived: "+why)
}

func (r *groupReview) giveUp(ctx context.Context, m *member, how func(context.Context, loop.Env, volume.Standby, int64) error, fate string) error {
	if !m.hasStandby() {
		return nil
	}
	// The cache may be behind a move that has come to count on the standby.
	if err := r.checkUnchanged(ctx, m); err != nil {
		return err
	}
	was := m.standby
	if err := how(ctx, r.Env, was, m.Epoch); err != nil {
		return err
	}
	if err := r.annotate(ctx, m, kube.Fields{volume.AnnStandbyCopy: nil}); err != nil {
		return err
	}
	r.outlasts(m.PV+"/"+was.ID, false)
	if was.Prepared {
		r.Events.Tell(m.Claim.Ref(), events.StandbyRemoved, fmt.Sprintf("the standby at %s %s", was.Copy.Where(), fate))
	}
	return nil
}

// checkUnchanged asks the API server whether a member's PV is as the review has read it.
func (r *groupReview) checkUnchanged(ctx context.Context, m *member) error {
	live, err := r.Client.CoreV1().PersistentVolumes().Get(ctx, m.PV, metav1.GetOptions{})
	if kube.IgnoreNotFound(err) != nil {
		return err
	}
	if err != nil || live.ResourceVersion != m.pv.ResourceVersion {
		return errChanged
	}
	return nil
}

// completeAll does what the members' records still lack.
func (r *groupReview) completeAll(ctx context.Context) error {
	for _, m := range r.members {
		if !m.hasStandby() {
			continue
		}
		if standby := m.standby; standby.Group != r.name {
			standby.Group = r.name
			if err := r.record(ctx, m, standby); err != nil {
				return err
			}
		}
		if err := r.prepare(ctx, m); err != nil {
			return err
		}
	}
	return r.growAll(ctx)
}

// prepare gives up a standby whose directory cannot be made, so that the next review may choose another node.
func (r *groupReview) prepare(ctx context.Context, m *member) error {
	if m.standby.Prepared {
		return nil
	}
	// The cache may be behind the review that has prepared it.
	if err := r.checkUnchanged(ctx, m); err != nil {
		return err
	}
	// The cache leaves out a claim's labels and most of its annotations.
	claim, err := r.Client.CoreV1().PersistentVolumeClaims(m.Claim.Namespace).Get(ctx, m.Claim.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if err := r.writeVolumeMetadata(ctx, m, claim.ObjectMeta); err != nil {
		return err
	}
	standby := m.standby
	// The first sync gives the directory the volume's owner and mode, so a pattern that no longer renders is no reason to fail.
	class, _ := moving.Class(r.Cache, m.Volume)
	owner, _ := storageclass.Subject{PVName: m.PV, PVC: claim.ObjectMeta}.Owner(class)
	guard := &task.Guard{Confirm: func(ctx context.Context) error { return r.checkRecorded(ctx, standby) }}
	result, err := r.Runner.Run(ctx, task.ForStandby(standby, owner, *standby.Copy.Metadata(volume.OptionsOf(m.pv), claim.ObjectMeta)), guard)
	if err == nil && standby.Copy.EnforceSize && result.LimitID == "" {
		err = fmt.Errorf("the helper did not confirm a limit on %s", standby.Copy.Where())
	}
	if errors.Is(r.checkRecorded(ctx, standby), errChanged) {
		// The volume has been deleted meanwhile, and its standby may have been looked for before it was there.
		return errors.Join(errChanged, rollBack(ctx, r.Env, standby))
	}
	if _, waits := errors.AsType[*task.BlockedError](err); waits || ctx.Err() != nil {
		return err
	} else if err != nil {
		r.noteFailure(standby.Copy.Node.Name)
		r.warn(err)
		return errors.Join(err, r.remove(ctx, m, "its directory could not be made"))
	}
	standby.Prepared, standby.Copy.LimitID = true, result.LimitID
	return r.record(ctx, m, standby)
}

// checkRecorded returns errChanged unless the API server has a PV that records the standby, and that is not being deleted.
func (r *groupReview) checkRecorded(ctx context.Context, standby volume.Standby) error {
	pv, err := r.Client.CoreV1().PersistentVolumes().Get(ctx, standby.Copy.PV, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return errChanged
	} else if err != nil {
		return err
	}
	if recorded, _ := volume.StandbyOf(pv); recorded.ID != standby.ID || volume.Reclaimable(pv) {
		return errChanged
	}
	return nil
}

// writeVolumeMetadata gives a volume its metadata file before it gets a second copy. A disk that takes no more writes goes without.
func (r *groupReview) writeVolumeMetadata(ctx context.Context, m *member, claim metav1.ObjectMeta) error {
	write := task.ForMetadata(m.Volume, m.Metadata(volume.OptionsOf(m.pv), claim))
	write.Action, write.Subject, write.About = task.Standby, m.PV+"-"+m.standby.ID+"-source", m.Claim.Ref()
	_, err := r.Runner.Run(ctx, write, nil)
	switch {
	case task.Refused(err, wire.Unwritable):
		return nil
	case err != nil || m.HasMetadata:
		return err
	}
	return r.annotate(ctx, m, kube.Fields{volume.AnnMetadata: "true"})
}

// growAll follows the expansion of a claim.
func (r *groupReview) growAll(ctx context.Context) error {
	for _, m := range r.members {
		standby := m.standby
		if !standby.Prepared || standby.Copy.Bytes >= m.Bytes {
			continue
		}
		standby.Copy.Bytes = m.Bytes
		if standby.Copy.LimitID != "" {
			raise := task.ForStandbyLimit(standby)
			raise.Request.Epoch = m.Epoch
			if _, err := r.Runner.Run(ctx, raise, nil); err != nil {
				return fmt.Errorf("raising the size limit at %s: %w", standby.Copy.Where(), err)
			}
		}
		if err := r.record(ctx, m, standby); err != nil {
			return err
		}
	}
	return nil
}
