package cli

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// bind keeps the PV's policy at Retain until the claim has it, so that no failure on the way costs the data.
func (b binding) bind(ctx context.Context, s *session) error {
	pvs, claims := s.client.CoreV1().PersistentVolumes(), s.client.CoreV1().PersistentVolumeClaims(b.claim.Namespace)
	retained, policy := b.pv.DeepCopy(), b.pv.Spec.PersistentVolumeReclaimPolicy
	retained.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	if _, err := pvs.Create(ctx, retained, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("%w; the data is safe in %s, from where it can be restored", err, printable(b.volume.Path))
	}
	if err := b.makeClaim(ctx, s); err != nil {
		return fmt.Errorf("%w; the data is safe in %s: PV %s has the policy Retain, and waits for the next claim %s that it suits",
			err, printable(b.volume.Path), b.pv.Name, b.volume.Claim)
	}
	err := poll(ctx, func(ctx context.Context) (bool, error) {
		claim, err := claims.Get(ctx, b.claim.Name, metav1.GetOptions{})
		return err == nil && claim.Status.Phase == corev1.ClaimBound, err
	})
	if err != nil {
		return fmt.Errorf("claim %s and PV %s were made, with the policy Retain, but are not bound yet: %w", b.claim.Name, b.pv.Name, err)
	}
	if policy == corev1.PersistentVolumeReclaimRetain {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"finalizers":[%q]},"spec":{"persistentVolumeReclaimPolicy":%q}}`, volume.Finalizer, policy)
	if _, err := pvs.Patch(ctx, b.pv.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("claim %s is bound, but PV %s still has the policy Retain: %w", b.claim.Name, b.pv.Name, err)
	}
	return nil
}

// makeClaim leaves a claim that names the PV: a new one, or the one that someone has made since the command began.
func (b binding) makeClaim(ctx context.Context, s *session) error {
	// A claim that Kubernetes sees before it has dealt with the PV waits for its next round, up to 15 s.
	err := poll(ctx, func(ctx context.Context) (bool, error) {
		pv, err := s.client.CoreV1().PersistentVolumes().Get(ctx, b.pv.Name, metav1.GetOptions{})
		return err == nil && pv.Status.Phase != corev1.VolumePending, err
	})
	if err != nil {
		return err
	}
	claims := s.client.CoreV1().PersistentVolumeClaims(b.claim.Namespace)
	_, err = claims.Create(ctx, b.claim, metav1.CreateOptions{})
	if err == nil {
		return nil
	}
	// A quota that the other claim has used up refuses this one before its name is looked at.
	if _, absent := claims.Get(ctx, b.claim.Name, metav1.GetOptions{}); absent != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	if err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return b.adoptClaim(ctx, s) }); err != nil {
		return fmt.Errorf("claim %s was made by someone else meanwhile: %w", b.volume.Claim, err)
	}
	s.note("Claim %s was made by someone else meanwhile. It gets the data, and keeps its own request, labels and annotations.", b.volume.Claim)
	return nil
}

// adoptClaim names the PV in the claim. Kubernetes would do so too, but only in its next round, and the claim could be provisioned before that.
func (b binding) adoptClaim(ctx context.Context, s *session) error {
	claims := s.client.CoreV1().PersistentVolumeClaims(b.claim.Namespace)
	claim, err := claims.Get(ctx, b.claim.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if claim.Spec.VolumeName == b.pv.Name {
		return nil
	}
	if why := b.mismatch(claim); why != "" {
		return fmt.Errorf("it %s, so stop its workload and delete it", why)
	}
	return kube.Patch(ctx, claims.Patch, claim.Name, kube.Fields{
		"metadata": kube.Fields{"resourceVersion": claim.ResourceVersion}, "spec": kube.Fields{"volumeName": b.pv.Name},
	})
}

// mismatch says why a claim cannot have the PV. Kubernetes does not check a claim and a PV that name each other.
func (b binding) mismatch(claim *corev1.PersistentVolumeClaim) string {
	lacksMode := func(mode corev1.PersistentVolumeAccessMode) bool {
		return !slices.Contains(b.pv.Spec.AccessModes, mode)
	}
	switch has, wants := b.pv.Spec.Capacity.Storage(), claim.Spec.Resources.Requests.Storage(); {
	case claim.Spec.VolumeName != "":
		return "has the volume " + claim.Spec.VolumeName
	case claim.DeletionTimestamp != nil:
		return "is being deleted"
	case wants.Cmp(*has) > 0:
		return fmt.Sprintf("asks for %s, more than the volume's %s", wants, has)
	case slices.ContainsFunc(claim.Spec.AccessModes, lacksMode):
		return fmt.Sprintf("asks for %s, and the volume has %s", claim.Spec.AccessModes, b.pv.Spec.AccessModes)
	case ptr.Deref(claim.Spec.VolumeMode, corev1.PersistentVolumeFilesystem) != corev1.PersistentVolumeFilesystem:
		return "asks for a block device"
	}
	return ""
}
