//go:build soak

package soak

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typed "k8s.io/client-go/kubernetes/typed/core/v1"

	"local-path-provisioner/test/kit"
)

func (s *soak) claims() typed.PersistentVolumeClaimInterface {
	return s.Client.CoreV1().PersistentVolumeClaims(s.Namespace)
}

func (s *soak) pvs() typed.PersistentVolumeInterface { return s.Client.CoreV1().PersistentVolumes() }

// pvNameOf returns the name that a claim's PV will have.
func pvNameOf(claim *corev1.PersistentVolumeClaim) string { return "pvc-" + string(claim.UID) }

func (s *soak) create(ctx context.Context, l *life, name string, c class, options ...kit.ClaimOption) (*corev1.PersistentVolumeClaim, error) {
	wanted := s.NewClaim(name, append([]kit.ClaimOption{kit.On(l.node), kit.OfClass(s.classes[c]), kit.Sized(firstSize)}, options...)...)
	var claim *corev1.PersistentVolumeClaim
	err := persist(ctx, "creating claim "+name, func() (err error) {
		if claim, err = s.claims().Create(ctx, wanted, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
			claim, err = s.claims().Get(ctx, name, metav1.GetOptions{})
		}
		return err
	})
	if err == nil {
		l.names = append(l.names, name, pvNameOf(claim))
	}
	return claim, err
}

// awaitBound returns a claim's volume, with no content.
func (s *soak) awaitBound(ctx context.Context, l *life, name string) (volume, error) {
	var pv *corev1.PersistentVolume
	err := persist(ctx, "waiting for claim "+name+" to bind", func() error {
		claim, err := s.claims().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if claim.Status.Phase != corev1.ClaimBound {
			return fmt.Errorf("it is %s", claim.Status.Phase)
		}
		pv, err = s.pvs().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
		return err
	})
	if err != nil {
		return volume{}, err
	}
	l.names = append(l.names, pv.Name)
	return volume{claim: name, pv: pv.Name, size: firstSize, place: s.placeOn(l.node, kit.DirOf(pv))}, nil
}

// request raises a claim's size. It does not wait, so that a deletion can meet the expansion.
func (s *soak) request(ctx context.Context, name, size string) error {
	patch := fmt.Appendf(nil, `{"spec": {"resources": {"requests": {"storage": %q}}}}`, size)
	return persist(ctx, "expanding claim "+name, func() error {
		_, err := s.claims().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
}

func (s *soak) annotateClaim(ctx context.Context, name, key, value string) error {
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, key, value)
	return persist(ctx, "annotating claim "+name, func() error {
		_, err := s.claims().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
}

// remove deletes a claim and awaits its end, but not its PV's.
func (s *soak) remove(ctx context.Context, name string) error {
	return persist(ctx, "deleting claim "+name, func() error {
		return kit.Gone(nil, s.claims().Delete(ctx, name, metav1.DeleteOptions{}))
	})
}
