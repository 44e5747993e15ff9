// Package binding makes a claim and its PV for a directory that has its data before either exists, as after a restore or an import.
package binding

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// Binding is a new claim and its PV, neither of them stored yet.
type Binding struct {
	Volume volume.Volume
	PV     *corev1.PersistentVolume
	Claim  *corev1.PersistentVolumeClaim
	// Metadata is what the directory's metadata file is to say.
	Metadata *wire.Metadata
	// Guessed names what neither a flag nor the metadata told.
	Guessed []string
}

// NewClaim returns the claim as it was recorded, naming its PV.
func NewClaim(name volume.Claim, pv string, r volume.Recorded, c storageclass.Class) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"},
		ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name, Labels: r.Labels, Annotations: r.AnnotationsFor(name)},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes:      r.AccessModes,
			Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: r.Capacity}},
			StorageClassName: &c.Name,
			VolumeName:       pv,
		},
	}
	if len(r.AccessModes) == 0 {
		claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	}
	if usual, _ := c.VolumeType(claim.Annotations[volume.AnnVolumeType]); r.Type != "" && r.Type != usual {
		claim.Annotations[volume.AnnVolumeType] = string(r.Type)
	}
	return claim
}

// New takes from the class what is not recorded. The size must be.
func New(v volume.Volume, r volume.Recorded, c storageclass.Class, provisioner string) (Binding, error) {
	claim := NewClaim(v.Claim, v.PV, r, c)
	options, _, err := c.Admit(claim, v.Shared)
	if err != nil {
		return Binding{}, err
	}
	options.ReclaimPolicy = cmp.Or(r.ReclaimPolicy, options.ReclaimPolicy)
	v.Bytes = r.Capacity.Value()
	if r.Archive {
		v.Archive, v.ArchiveFor = true, r.ArchiveFor
	}
	pv := v.ToPV(options)
	pv.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolume"}
	pv.Annotations[volume.AnnProvisionedBy] = provisioner
	pv.Spec.StorageClassName = c.Name
	pv.Spec.ClaimRef = &corev1.ObjectReference{APIVersion: "v1", Kind: claim.Kind, Namespace: claim.Namespace, Name: claim.Name}
	return Binding{Volume: v, PV: pv, Claim: claim, Metadata: v.Metadata(options, claim.ObjectMeta), Guessed: notRecorded(r)}, nil
}

func notRecorded(r volume.Recorded) (missing []string) {
	if r.Class == "" {
		missing = append(missing, "class")
	}
	if r.Type == "" {
		missing = append(missing, "volume type")
	}
	if len(r.AccessModes) == 0 {
		missing = append(missing, "access mode")
	}
	return missing
}

// String says what is made, and what of that is a guess.
func (b Binding) String() string {
	m := b.Metadata
	text := fmt.Sprintf("claim %s: %s, %s, class %s, %s, %s", b.Volume.Claim, m.Size, strings.Join(m.AccessModes, "+"), m.StorageClass, m.VolumeType, m.ReclaimPolicy)
	if len(b.Guessed) > 0 {
		text += " (guessed: " + strings.Join(b.Guessed, ", ") + ")"
	}
	return text
}
