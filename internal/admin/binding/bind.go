package binding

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

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/kube"
)

// Check has the API server validate both objects before anything on the disk changes. ifTaken says what to do if the claim exists.
func (b Binding) Check(ctx context.Context, s *admin.Session, ifTaken string) error {
	trial := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	_, err := s.Client.CoreV1().PersistentVolumeClaims(b.Claim.Namespace).Create(ctx, b.Claim, trial)
	if apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("claim %s exists already; %s", b.Volume.Claim, ifTaken)
	}
	if err != nil {
		return fmt.Errorf("claim %s cannot be made: %w", b.Volume.Claim, err)
	}
	_, err = s.Client.CoreV1().PersistentVolumes().Create(ctx, b.PV, trial)
	return err
}

// Bind stores the PV and the claim, and waits until they are bound.
// It keeps the PV's policy at Retain until the claim has it, so that no failure on the way costs the data.
func (b Binding) Bind(ctx context.Context, s *admin.Session) error {
	pvs, claims := s.Client.CoreV1().PersistentVolumes(), s.Client.CoreV1().PersistentVolumeClaims(b.Claim.Namespace)
	retained, policy := b.PV.DeepCopy(), b.PV.Spec.PersistentVolumeReclaimPolicy
	retained.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	if _, err := pvs.Create(ctx, retained, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("%w; the data is safe in %s, from where it can be restored", err, copies.Quote(b.Volume.Path))
	}
	if err := b.makeClaim(ctx, s); err != nil {
		return fmt.Errorf("%w; the data is safe in %s: PV %s has the policy Retain, and waits for the next claim %s that it suits",
			err, copies.Quote(b.Volume.Path), b.PV.Name, b.Volume.Claim)
	}
	err := admin.Poll(ctx, func(ctx context.Context) (bool, error) {
		claim, err := claims.Get(ctx, b.Claim.Name, metav1.GetOptions{})
		return err == nil && claim.Status.Phase == corev1.ClaimBound, err
	})
	if err != nil {
		return fmt.Errorf("claim %s and PV %s were made, with the policy Retain, but are not bound yet: %w", b.Claim.Name, b.PV.Name, err)
	}
	if policy == corev1.PersistentVolumeReclaimRetain {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"finalizers":[%q]},"spec":{"persistentVolumeReclaimPolicy":%q}}`, volume.Finalizer, policy)
	if _, err := pvs.Patch(ctx, b.PV.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("claim %s is bound, but PV %s still has the policy Retain: %w", b.Claim.Name, b.PV.Name, err)
	}
	return nil
}

// makeClaim leaves a claim that names the PV: a new one, or the one that someone has made since the command began.
func (b Binding) makeClaim(ctx context.Context, s *admin.Session) error {
	// A claim that Kubernetes sees before it has dealt with the PV waits for its next round, up to 15 s.
	err := admin.Poll(ctx, func(ctx context.Context) (bool, error) {
		pv, err := s.Client.CoreV1().PersistentVolumes().Get(ctx, b.PV.Name, metav1.GetOptions{})
		return err == nil && pv.Status.Phase != corev1.VolumePending, err
	})
	if err != nil {
		return err
	}
	claims := s.Client.CoreV1().PersistentVolumeClaims(b.Claim.Namespace)
	_, err = claims.Create(ctx, b.Claim, metav1.CreateOptions{})
	if err == nil {
		return nil
	}
	// A quota that the other claim has used up refuses this one before its name is looked at.
	_, getErr := claims.Get(ctx, b.Claim.Name, metav1.GetOptions{})
	if exists := getErr == nil || apierrors.IsAlreadyExists(err); !exists {
		return err
	}
	if err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return b.adoptClaim(ctx, s) }); err != nil {
		return fmt.Errorf("claim %s was made by someone else meanwhile: %w", b.Volume.Claim, err)
	}
	s.Note("Claim %s was made by someone else meanwhile. It gets the data, and keeps its own request, labels and annotations.", b.Volume.Claim)
	return nil
}

// adoptClaim names the PV in the claim. Kubernetes would do so too, but only in its next round, and the claim could be provisioned before that.
func (b Binding) adoptClaim(ctx context.Context, s *admin.Session) error {
	claims := s.Client.CoreV1().PersistentVolumeClaims(b.Claim.Namespace)
	claim, err := claims.Get(ctx, b.Claim.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if claim.Spec.VolumeName == b.PV.Name {
		return nil
	}
	if why := b.mismatch(claim); why != "" {
		return fmt.Errorf("it %s, so stop its workload and delete it", why)
	}
	return kube.Patch(ctx, claims.Patch, claim.Name, kube.Fields{
		"metadata": kube.Fields{"resourceVersion": claim.ResourceVersion}, "spec": kube.Fields{"volumeName": b.PV.Name},
	})
}

// mismatch says why a claim cannot have the PV. Kubernetes does not check a claim and a PV that name each other.
func (b Binding) mismatch(claim *corev1.PersistentVolumeClaim) string {
	lacksMode := func(mode corev1.PersistentVolumeAccessMode) bool {
		return !slices.Contains(b.PV.Spec.AccessModes, mode)
	}
	has, wants := b.PV.Spec.Capacity.Storage(), claim.Spec.Resources.Requests.Storage()
	switch {
	case claim.Spec.VolumeName != "":
		return "has the volume " + claim.Spec.VolumeName
	case claim.DeletionTimestamp != nil:
		return "is being deleted"
	case wants.Cmp(*has) > 0:
		return fmt.Sprintf("asks for %s, more than the volume's %s", wants, has)
	case slices.ContainsFunc(claim.Spec.AccessModes, lacksMode):
		return fmt.Sprintf("asks for %s, and the volume has %s", claim.Spec.AccessModes, b.PV.Spec.AccessModes)
	case ptr.Deref(claim.Spec.VolumeMode, corev1.PersistentVolumeFilesystem) != corev1.PersistentVolumeFilesystem:
		return "asks for a block device"
	}
	return ""
}
