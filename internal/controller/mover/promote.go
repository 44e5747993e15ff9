package mover

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
)

// promoteWithin bounds the time for which a workload stays down for a target that does not answer.
const promoteWithin = 2 * time.Minute

var errFenceLost = errors.New("a PV has been replaced since the last pass, so the copy may be stale")

// promote marks every target as current on its disk. Only then may a PV name one.
func (r *run) promote(ctx context.Context) error {
	bounded, cancel := context.WithTimeout(ctx, promoteWithin)
	defer cancel()
	err := r.promoteAll(bounded)
	for tries := 0; worthAnotherPromotion(err) && bounded.Err() == nil; tries++ {
		r.delayed(ctx, err.Error())
		if kube.Pause(bounded, loop.Delay(min(tries, 3))) == nil {
			err = r.promoteAll(bounded)
		}
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case task.Refused(err, wire.Outdated):
		return r.giveUp(ctx, calledOffError{move.Failed, err.Error(), move.DisksAhead})
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("%s has not promoted the copy within %s", r.now().Node, promoteWithin)
	}
	if err != nil {
		return r.giveUp(ctx, calledOffError{move.Failed, err.Error(), move.MaybePromoted})
	}
	return r.save(ctx, func(m *move.Move) {
		m.Phase, m.Message = move.Switching, ""
		for i := range m.Volumes {
			m.Volumes[i].Target.HasMetadata = true
		}
	})
}

func worthAnotherPromotion(err error) bool {
	_, refused := errors.AsType[wire.RefusalError](err)
	return err != nil && !refused && !errors.Is(err, errFenceLost)
}

func (r *run) promoteAll(ctx context.Context) error {
	m := r.now()
	var pvs []*corev1.PersistentVolume
	for _, v := range m.Volumes {
		pv, err := r.Client.CoreV1().PersistentVolumes().Get(ctx, v.Source.PV, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return errFenceLost
		} else if err != nil {
			return err
		}
		pvs = append(pvs, pv)
	}
	if uidsOf(pvs) != m.Fences {
		return errFenceLost
	}
	return r.each(ctx, func(ctx context.Context, i int, v move.Volume) error {
		if err := r.checkStillSource(ctx, v); err != nil {
			return err
		}
		return r.promoteCopy(ctx, m.Filling(v), pvs[i], wire.Promotion{Chosen: m.DataIsThere, From: v.Archived})
	})
}

// checkStillSource is for a last pass that another run made. If etcd has gone back to that, the volume may since have returned to its source.
func (r *run) checkStillSource(ctx context.Context, v move.Volume) error {
	if r.madeLastPass || r.now().DataIsThere {
		return nil
	}
	found := r.finder(r.now().Subject(v)).Ask(ctx, []string{v.Source.Node.Name}, []volume.Volume{v.Source}, &wire.Search{})
	for _, c := range found.Of(v.Source.PV) {
		if c.Epoch > v.Target.Epoch {
			return wire.Refuse(wire.Outdated, "the disks are ahead of the cluster: %s is %s at epoch %d", c.Where(), c.Role, c.Epoch)
		}
	}
	// A source that does not answer is the one whose copy is most needed.
	return nil
}

func (r *run) promoteCopy(ctx context.Context, filling task.Filling, pv *corev1.PersistentVolume, how wire.Promotion) error {
	ref := filling.Target.Claim
	claim, err := r.Client.CoreV1().PersistentVolumeClaims(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		claim = &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name}}
	} else if err != nil {
		return err
	}
	_, err = r.Runner.Run(ctx, filling.Promote(*filling.Target.Metadata(volume.OptionsOf(pv), claim.ObjectMeta), how), nil)
	return err
}

// reinstate promotes each source past a target that may have been promoted, so that the disks rank the copies as the PVs will.
// If that fails, the PV goes back all the same, since it never named the target. The verifier then tells of the two current copies.
func (r *run) reinstate(ctx context.Context) error {
	m := r.now()
	if m.Doubt != move.MaybePromoted || m.DataIsThere {
		return nil
	}
	bounded, cancel := context.WithTimeout(ctx, promoteWithin)
	defer cancel()
	for _, v := range m.Volumes {
		pv, err := r.Client.CoreV1().PersistentVolumes().Get(ctx, v.Source.PV, metav1.GetOptions{})
		if kube.IgnoreNotFound(err) != nil {
			return err
		}
		// Without its fence the PV has been put back already, or was never this move's.
		if err != nil || !volume.Fenced(pv) {
			continue
		}
		back := task.Filling{Move: m.ID, Subject: m.Subject(v) + "-back", Target: v.Source}
		back.Target.Epoch = v.Target.Epoch + 1
		switch err := r.promoteCopy(bounded, back, pv, wire.Promotion{Chosen: true, Proof: new(v.Source.Proof())}); {
		case task.Refused(err, wire.Outdated):
			return r.save(ctx, func(m *move.Move) { m.Doubt = move.DisksAhead })
		case err != nil:
			r.Log.WithError(err).WithField("pv", pv.Name).Warn("Could not promote a move's source again")
			continue
		}
		annotations := kube.Fields{volume.AnnEpoch: fmt.Sprint(back.Target.Epoch), volume.AnnMetadata: "true"}
		if err := r.patch(ctx, pv.Name, kube.Fields{"uid": pv.UID, "annotations": annotations}); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// callOffRemoval deletes the stand-ins that would have archived or purged a copy which has become its volume again.
func (r *run) callOffRemoval(ctx context.Context, v move.Volume) error {
	for _, pv := range r.Cache.Volumes.StandingInFor(v.Source.PV) {
		spare, err := r.finder(v.Source.PV).Located(volume.FromPV(pv))
		promoted := spare.Node.Name == v.Target.Node.Name && (spare.Path == v.Target.Path || spare.Path == v.Archived)
		if err == nil && promoted && !volume.IsRecord(pv) {
			if err := r.removeStandIn(ctx, pv.Name); err != nil {
				return err
			}
		}
	}
	return nil
}
