package switchover

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
)

// promoteWithin bounds the time for which a workload stays down for a target that does not answer.
const promoteWithin = 2 * time.Minute

var (
	errFenceLost    = errors.New("a PV has been replaced since the last pass, so the copy may be stale")
	errSourceSilent = errors.New("the move was interrupted, and its source has not shown that it is unchanged since the last pass")
)

// Promote marks every target as current on its disk. Only then may a PV name one. After an error, any of them may have been promoted.
// resumed says that the last changes were not made by this very controller.
func (p Procedure) Promote(ctx context.Context, resumed bool) error {
	bounded, cancel := context.WithTimeout(ctx, promoteWithin)
	defer cancel()
	err := p.promoteAll(bounded, resumed)
	for tries := 0; worthAnotherPromotion(err) && bounded.Err() == nil; tries++ {
		p.Delayed(ctx, err.Error())
		if kube.Pause(bounded, loop.Delay(min(tries, 3))) == nil {
			err = p.promoteAll(bounded, resumed)
		}
	}
	if errors.Is(err, errSourceSilent) {
		// Either copy may be the newer, so the admin must choose.
		return wire.Refuse(wire.Outdated, "%v", err)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%s has not promoted the copy within %s", p.State().Node, promoteWithin)
	}
	return err
}

func worthAnotherPromotion(err error) bool {
	_, refused := errors.AsType[wire.RefusalError](err)
	return err != nil && !refused && !errors.Is(err, errFenceLost)
}

func (p Procedure) promoteAll(ctx context.Context, resumed bool) error {
	m := p.State()
	pvs, err := p.storedPVs(ctx)
	if err != nil && !errors.Is(err, ErrPVGone) {
		return err
	}
	if err != nil || pvs.ID() != m.Fences {
		return errFenceLost
	}
	return p.Each(ctx, func(ctx context.Context, i int, v move.Volume) error {
		if resumed && !m.DataIsThere {
			if err := p.checkStillSource(ctx, v); err != nil {
				return err
			}
		}
		return p.promoteCopy(ctx, m.Filling(v), pvs[i], wire.Promotion{Chosen: m.HasTarget(), Standby: v.IsStandby, From: v.Archived})
	})
}

// checkStillSource is for a state to which etcd may have gone back, and from which the volume may since have returned to its source, or moved on.
func (p Procedure) checkStillSource(ctx context.Context, v move.Volume) error {
	finder := p.Finder(p.State().Subject(v))
	nodes := sets.New(finder.Nodes()...).Insert(v.Source.Node.Name)
	found := finder.Ask(ctx, sets.List(nodes), []volume.Volume{v.Source}, &wire.Search{})
	for _, c := range found.Of(v.Source.PV) {
		if c.Epoch > v.Target.Epoch || c.Is(v.Source) && c.Epoch > v.Source.Epoch {
			return wire.Refuse(wire.Outdated, "the disks are ahead of the cluster: %s is %s at epoch %d", c.Where(), c.Role, c.Epoch)
		}
	}
	// A node that is gone for good has left only the target.
	_, exists := p.Cache.Nodes.Get(v.Source.Node.Name)
	if silence := found.Unanswered[v.Source.Node.Name]; silence != nil && exists {
		return fmt.Errorf("%w: %w", errSourceSilent, silence)
	}
	return nil
}

func (p Procedure) promoteCopy(ctx context.Context, filling task.Filling, pv *corev1.PersistentVolume, how wire.Promotion) error {
	ref := filling.Target.Claim
	claim, err := p.Client.CoreV1().PersistentVolumeClaims(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		claim = &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name}}
	} else if err != nil {
		return err
	}
	_, err = p.Runner.Run(ctx, filling.Promote(*filling.Target.Metadata(volume.OptionsOf(pv), claim.ObjectMeta), how), nil)
	return err
}

// Reinstate promotes each source past a target that may have been promoted, so that the disks rank the copies as the PVs will.
// If that fails, the PV goes back all the same, since it never named the target. The verifier then tells of the two current copies.
// Only a source that shows the disks to be ahead gives its refusal as the error.
func (p Procedure) Reinstate(ctx context.Context) error {
	m := p.State()
	bounded, cancel := context.WithTimeout(ctx, promoteWithin)
	defer cancel()
	for _, v := range m.Volumes {
		pv, err := p.Client.CoreV1().PersistentVolumes().Get(ctx, v.Source.PV, metav1.GetOptions{})
		if kube.IgnoreNotFound(err) != nil {
			return err
		}
		// Without its fence the PV has been put back already, or was never this move's.
		if err != nil || !volume.Fenced(pv) || !sourceWasNewest(m, v, pv) {
			continue
		}
		back := task.Filling{Move: m.ID, Subject: m.Subject(v) + "-back", Target: v.Source}
		back.Target.Epoch = m.ReinstatedEpoch(v)
		switch err := p.promoteCopy(bounded, back, pv, wire.Promotion{Chosen: true, Proof: new(v.Source.Proof())}); {
		case task.Refused(err, wire.Outdated):
			return err
		case err != nil:
			p.Log.WithError(err).WithField("pv", pv.Name).Warn("Could not promote a move's source again")
			continue
		}
		annotations := kube.Fields{volume.AnnEpoch: fmt.Sprint(back.Target.Epoch), volume.AnnMetadata: "true"}
		if err := kube.PatchVolume(ctx, p.Client, pv.Name, kube.Fields{"uid": pv.UID, "annotations": annotations}); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// sourceWasNewest reports whether the source may be ranked first again. A move that copies has proved its source. For a chosen copy,
// the source must be another copy, which none that was found had outranked: the target's epoch is one above the highest of those.
func sourceWasNewest(m move.Move, v move.Volume, pv *corev1.PersistentVolume) bool {
	return !m.DataIsThere || m.Unfencing || v.Outranked != nil && v.Target.Epoch == v.Source.Epoch+1 && volume.DiskStateOf(pv) == ""
}
