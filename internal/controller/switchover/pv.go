package switchover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// A PV's path and affinity cannot be changed, so it is replaced by one with the same name and claim. These are the forms that it can have.
type form int

const (
	original form = iota
	fence
	switched
)

// annReplaced is put on a claim to have Kubernetes look at it, and says when its PV was last replaced.
const annReplaced = volume.Prefix + "pv-replaced"

// ErrPVGone says that a claim has lost its PV by another's doing.
var ErrPVGone = errors.New("someone has deleted the PV")

func formOf(m move.Move, pv *corev1.PersistentVolume) form {
	switch {
	case m.HasSwitched(pv):
		return switched
	case volume.Fenced(pv):
		return fence
	}
	return original
}

func (f form) fits(m move.Move, pv *corev1.PersistentVolume) bool {
	return formOf(m, pv) == f || f == original && volume.StaysFenced(pv)
}

func (f form) of(m move.Move, v move.Volume) *corev1.PersistentVolume {
	if f == switched {
		return m.Switched(v, v.Swapping)
	}
	return volume.WithFence(move.Unstored(v.Swapping), f == fence)
}

// Fences are the PVs that keep new pods from a group's volumes, in the record's order.
type Fences []*corev1.PersistentVolume

// ID is equal only for the very same PVs.
func (f Fences) ID() (id string) {
	for _, pv := range f {
		id += string(pv.UID) + " "
	}
	return id
}

func (f Fences) latest() *metav1.Time {
	return &slices.MaxFunc(f, func(a, b *corev1.PersistentVolume) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }).CreationTimestamp
}

// Fence replaces each PV by one that no node matches. It fails if the PVs that Point will need would be refused.
func (p Procedure) Fence(ctx context.Context) (Fences, error) {
	fences, err := p.swapAll(ctx, fence)
	if err != nil {
		return nil, err
	}
	return fences, p.rehearsePoint(ctx, fences)
}

// ConfirmFences records that the copies were completed behind these very fences, which Promote relies on. It fails if one has not stood.
func (p Procedure) ConfirmFences(ctx context.Context, fences Fences) error {
	now, err := p.storedPVs(ctx)
	if err != nil {
		return err
	}
	if now.ID() != fences.ID() {
		return errors.New("a PV was replaced during the last pass")
	}
	if err := p.rehearsePoint(ctx, now); err != nil {
		return err
	}
	return p.Save(ctx, func(m *move.Move) { m.Fences = fences.ID() })
}

// storedPVs asks the API server for the volumes' PVs.
func (p Procedure) storedPVs(ctx context.Context) (pvs Fences, err error) {
	for _, v := range p.State().Volumes {
		pv, err := p.Client.CoreV1().PersistentVolumes().Get(ctx, v.Source.PV, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, ErrPVGone
		} else if err != nil {
			return nil, err
		}
		pvs = append(pvs, pv)
	}
	return pvs, nil
}

func (p Procedure) rehearsePoint(ctx context.Context, fences Fences) error {
	m := p.State()
	for i, v := range m.Volumes {
		if err := p.tryCreate(ctx, m.Switched(v, fences[i])); err != nil {
			return err
		}
	}
	return nil
}

// Point replaces each PV by one for its promoted copy. It returns them, with nil for one that someone has deleted.
func (p Procedure) Point(ctx context.Context) ([]*corev1.PersistentVolume, error) {
	return p.swapAll(ctx, switched)
}

// PutBack lifts the fences, but for those of PVs that are marked as outdated. It returns the PVs as Point does.
func (p Procedure) PutBack(ctx context.Context) ([]*corev1.PersistentVolume, error) {
	return p.swapAll(ctx, original)
}

// MarkOutdated keeps a fence that stands from being lifted, since the workload would then start on an older copy.
func (p Procedure) MarkOutdated(ctx context.Context) error {
	m := p.State()
	if slices.ContainsFunc(m.Volumes, func(v move.Volume) bool { return v.Swapping != nil }) {
		if _, err := p.swapAll(ctx, fence); err != nil && !errors.Is(err, ErrPVGone) {
			return err
		}
	}
	for _, v := range m.Volumes {
		if err := kube.PatchVolume(ctx, p.Client, v.Source.PV, kube.Fields{"annotations": kube.Fields{volume.AnnDiskState: volume.Outdated}}); err != nil {
			return err
		}
	}
	return nil
}

// swapAll gives every PV a form, and returns them. One that someone else has deleted is an error only for the fence, and else nil.
func (p Procedure) swapAll(ctx context.Context, want form) (pvs []*corev1.PersistentVolume, err error) {
	// The claim is without its PV for a moment, so a cancellation waits.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
	defer cancel()
	for i := range p.State().Volumes {
		pv, err := p.swap(ctx, i, want)
		if err != nil && (want == fence || !errors.Is(err, ErrPVGone)) {
			return nil, err
		}
		pvs = append(pvs, pv)
	}
	for _, pv := range pvs {
		if pv != nil {
			p.rebind(ctx, pv)
		}
	}
	return pvs, nil
}

// swap takes one PV through its steps. Kubernetes writes to the PV too, so a conflict is usual.
func (p Procedure) swap(ctx context.Context, i int, want form) (*corev1.PersistentVolume, error) {
	const maxConflicts = 20
	for tries := 0; ; tries++ {
		pv, err := p.swapStep(ctx, i, want)
		conflict := apierrors.IsConflict(err) && !errors.Is(err, ErrOvertaken) && tries < maxConflicts
		if pv != nil || err != nil && !conflict {
			return pv, err
		}
	}
}

// swapStep does the next thing that replacing a PV needs. It returns the PV once that has the form.
func (p Procedure) swapStep(ctx context.Context, i int, want form) (*corev1.PersistentVolume, error) {
	m, pvs := p.State(), p.Client.CoreV1().PersistentVolumes()
	v := m.Volumes[i]
	live, err := pvs.Get(ctx, v.Source.PV, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && v.Swapping == nil:
		return nil, ErrPVGone
	case apierrors.IsNotFound(err):
		if want != fence {
			p.awaitLost(ctx, v.Source.Claim)
		}
		return nil, kube.EnsureVolume(ctx, p.Client, want.of(m, v))
	case err != nil:
		return nil, err
	case v.Swapping != nil && v.Swapping.UID == live.UID && live.DeletionTimestamp != nil:
		return nil, kube.PatchVolume(ctx, p.Client, live.Name, kube.Fields{"resourceVersion": live.ResourceVersion, "finalizers": nil})
	case want.fits(m, live) && v.Swapping == nil:
		return live, nil
	case want.fits(m, live):
		return live, p.Save(ctx, func(m *move.Move) { m.Volumes[i].Swapping = nil })
	case formOf(m, live) == switched:
		// A workload may have written to the target, so there is no way back.
		return nil, ErrOvertaken
	case formOf(m, live) == original && want == switched:
		return nil, fmt.Errorf("PV %s has lost its fence, so the copy may be stale; to keep the source, remove the finalizer of PV %s and delete that", live.Name, m.Name())
	case live.DeletionTimestamp != nil && want == fence, volume.FromPV(live).Claim != v.Source.Claim && want == fence:
		return nil, ErrPVGone
	}
	kept := move.Unstored(live)
	kept.UID = live.UID
	if err := p.Save(ctx, func(m *move.Move) { m.Volumes[i].Swapping = kept }); err != nil {
		return nil, err
	}
	// A policy that refuses the next PV must do so while the claim still has this one.
	v.Swapping = kept
	if err := p.tryCreate(ctx, want.of(m, v)); err != nil {
		return nil, err
	}
	return nil, kube.IgnoreNotFound(pvs.Delete(ctx, live.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &live.UID, ResourceVersion: &live.ResourceVersion}}))
}

// tryCreate says why the API server would refuse a PV in place of the one that has its name.
func (p Procedure) tryCreate(ctx context.Context, pv *corev1.PersistentVolume) error {
	_, err := p.Client.CoreV1().PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("PV %s cannot be replaced: %w", pv.Name, err)
	}
	return nil
}

// awaitLost keeps the scheduler from placing a waiting pod before its claim is Bound again. Kubernetes marks the claim Lost a moment after
// its PV went, even if the next is there by then. A kubelet that finds it so gives up on the pod for 10 to 15 s.
func (p Procedure) awaitLost(ctx context.Context, ref volume.Claim) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = kube.Poll(ctx, func() (bool, error) {
		claim, ok := p.Cache.Claim(ref)
		return !ok || claim.Status.Phase == corev1.ClaimLost, nil
	})
}

// rebind has Kubernetes see that a claim which was Lost has its PV again. By itself it does so within 15 s, so nothing here needs to succeed.
func (p Procedure) rebind(ctx context.Context, pv *corev1.PersistentVolume) {
	v := volume.FromPV(pv)
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_ = kube.Poll(ctx, func() (bool, error) {
		cached, ok := p.Cache.Volumes.Get(pv.Name)
		return ok && cached.UID == pv.UID && cached.Status.Phase != corev1.VolumePending && cached.Status.Phase != "", nil
	})
	claims := p.Client.CoreV1().PersistentVolumeClaims(v.Claim.Namespace)
	_ = kube.Poll(ctx, func() (bool, error) {
		claim, err := claims.Get(ctx, v.Claim.Name, metav1.GetOptions{})
		if err != nil || claim.UID != v.Claim.UID {
			return true, err
		}
		annotations := map[string]string{annReplaced: time.Now().UTC().Format(time.RFC3339Nano)}
		if selected := claim.Annotations[volume.AnnSelectedNode]; selected != "" && v.Node.Name != "" && selected != v.Node.Name {
			annotations[volume.AnnSelectedNode] = v.Node.Name
		} else if claim.Status.Phase != corev1.ClaimLost {
			return true, nil
		}
		return false, kube.Patch(ctx, claims.Patch, claim.Name, kube.Fields{"metadata": kube.Fields{"uid": claim.UID, "annotations": annotations}})
	})
}
