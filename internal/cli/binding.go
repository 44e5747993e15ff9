package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// binding is a new claim and its PV, for a directory that has its data before either is made.
type binding struct {
	volume   volume.Volume
	pv       *corev1.PersistentVolume
	claim    *corev1.PersistentVolumeClaim
	metadata *wire.Metadata
	// guessed names what neither a flag nor the metadata told.
	guessed []string
}

// newBinding takes from the class what is not recorded. The size must be.
func newBinding(v volume.Volume, r volume.Recorded, c storageclass.Class, provisioner string) (b binding, err error) {
	guess := func(missing bool, what string) {
		if missing {
			b.guessed = append(b.guessed, what)
		}
	}
	guess(r.Class == "", "class")
	guess(r.Type == "", "volume type")
	guess(len(r.AccessModes) == 0, "access mode")
	if len(r.AccessModes) == 0 {
		r.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	}
	b.claim = &corev1.PersistentVolumeClaim{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"},
		ObjectMeta: metav1.ObjectMeta{Namespace: v.Claim.Namespace, Name: v.Claim.Name, Labels: r.Labels, Annotations: r.AnnotationsFor(v.Claim)},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes:      r.AccessModes,
			Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: r.Capacity}},
			StorageClassName: &c.Name,
			VolumeName:       v.PV,
		},
	}
	if usual, _ := c.VolumeType(b.claim.Annotations[volume.AnnVolumeType]); r.Type != "" && r.Type != usual {
		b.claim.Annotations[volume.AnnVolumeType] = string(r.Type)
	}
	options, _, err := c.Admit(b.claim, v.Shared)
	if err != nil {
		return b, err
	}
	options.ReclaimPolicy = cmp.Or(r.ReclaimPolicy, options.ReclaimPolicy)
	v.Bytes = r.Capacity.Value()
	if r.Archive {
		v.Archive, v.ArchiveFor = true, r.ArchiveFor
	}
	b.volume, b.pv, b.metadata = v, v.ToPV(options), v.Metadata(options, b.claim.ObjectMeta)
	b.pv.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolume"}
	b.pv.Annotations[volume.AnnProvisionedBy] = provisioner
	b.pv.Spec.StorageClassName = c.Name
	b.pv.Spec.ClaimRef = &corev1.ObjectReference{APIVersion: "v1", Kind: b.claim.Kind, Namespace: b.claim.Namespace, Name: b.claim.Name}
	return b, nil
}

// String says what is made, and what of that is a guess.
func (b binding) String() string {
	m := b.metadata
	text := fmt.Sprintf("claim %s: %s, %s, class %s, %s, %s", b.volume.Claim, m.Size, strings.Join(m.AccessModes, "+"), m.StorageClass, m.VolumeType, m.ReclaimPolicy)
	if len(b.guessed) > 0 {
		text += " (guessed: " + strings.Join(b.guessed, ", ") + ")"
	}
	return text
}

// check has the API server validate both objects before anything on the disk changes. ifTaken says what to do if the claim exists.
func (b binding) check(ctx context.Context, s *session, ifTaken string) error {
	trial := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	_, err := s.client.CoreV1().PersistentVolumeClaims(b.claim.Namespace).Create(ctx, b.claim, trial)
	if apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("claim %s exists already; %s", b.volume.Claim, ifTaken)
	} else if err != nil {
		return fmt.Errorf("claim %s cannot be made: %w", b.volume.Claim, err)
	}
	_, err = s.client.CoreV1().PersistentVolumes().Create(ctx, b.pv, trial)
	return err
}
