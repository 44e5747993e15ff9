package volume

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"local-path-provisioner/internal/api/wire"
)

// maxLabelBytes keeps the metadata well inside what a helper pod's annotations can carry beside the scripts.
const maxLabelBytes = 16 << 10

// Metadata returns the content of the volume's metadata file. The node fills in what only it knows.
func (v Volume) Metadata(options PVOptions, claim metav1.ObjectMeta) *wire.Metadata {
	m := &wire.Metadata{
		Directory: v.Dir(), PV: v.PV,
		Claim:        wire.ClaimMetadata{Namespace: claim.Namespace, Name: claim.Name, Created: claim.CreationTimestamp.UTC()},
		StorageClass: v.Class, Size: options.Capacity.String(), ReclaimPolicy: string(options.ReclaimPolicy), VolumeType: string(options.Type),
		UnfinishedCopy: v.IsClone(),
	}
	if len(labels.Set(claim.Labels).String()) <= maxLabelBytes {
		m.Claim.Labels = claim.Labels
	}
	m.Claim.Annotations = lastingAnnotations(claim.Annotations)
	if v.Epoch > 0 {
		m.Role, m.Epoch = wire.Current, v.Epoch
	}
	if v.Archive {
		m.OnDelete = OnDeleteArchive
	}
	if v.ArchiveFor > 0 {
		m.ArchiveFor = v.ArchiveFor.String()
	}
	for _, mode := range options.AccessModes {
		m.AccessModes = append(m.AccessModes, string(mode))
	}
	return m
}

// Owner returns the PV that the directory's metadata file names. For an archive that is the PV that was archived.
func (v Volume) Owner() string {
	if v.Of != "" {
		return v.Of
	}
	if v.IsArchive() {
		return strings.TrimPrefix(v.PV, ArchivePVName(""))
	}
	return v.PV
}
