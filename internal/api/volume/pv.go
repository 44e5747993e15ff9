package volume

import (
	"path"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/api/wire"
)

// Type is the kind of PV source.
type Type string

// The two sources that can name a directory.
const (
	HostPath Type = "hostPath"
	Local    Type = "local"
)

// PVOptions is what a PV says to Kubernetes beyond where its directory is.
type PVOptions struct {
	Type          Type
	Capacity      resource.Quantity
	AccessModes   []corev1.PersistentVolumeAccessMode
	ReclaimPolicy corev1.PersistentVolumeReclaimPolicy
	MountOptions  []string
}

// OptionsOf returns the options that a PV has.
func OptionsOf(pv *corev1.PersistentVolume) PVOptions {
	return PVOptions{
		Type: TypeOf(pv), Capacity: *pv.Spec.Capacity.Storage(), AccessModes: pv.Spec.AccessModes,
		ReclaimPolicy: pv.Spec.PersistentVolumeReclaimPolicy, MountOptions: pv.Spec.MountOptions,
	}
}

// ToPV returns the volume's PV, without claim reference, class or provisioner.
func (v Volume) ToPV(options PVOptions) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: v.PV, Annotations: v.annotations()},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: options.Capacity},
			AccessModes:                   options.AccessModes,
			PersistentVolumeReclaimPolicy: options.ReclaimPolicy,
			MountOptions:                  options.MountOptions,
			VolumeMode:                    new(corev1.PersistentVolumeFilesystem),
			PersistentVolumeSource:        v.source(options.Type),
			NodeAffinity:                  v.affinity(options.Type),
		},
	}
}

func (v Volume) annotations() map[string]string {
	all := map[string]string{}
	set := func(when bool, key, value string) {
		if when {
			all[key] = value
		}
	}
	set(v.Base != "", AnnBase, v.Base)
	set(v.Node.Name != "", AnnNode, v.Node.Name)
	set(v.Node.UID != "", AnnNodeUID, string(v.Node.UID))
	set(v.RequireBase, AnnRequireBase, "true")
	set(v.RequireRoom, AnnRequireRoom, "true")
	set(v.Shareable, AnnShareable, "true")
	set(v.LimitID != "", AnnLimit, v.LimitID)
	set(v.Subvolume, AnnSubvolume, "true")
	set(v.Copy != "", AnnCopy, string(v.Copy))
	set(v.HasMetadata, AnnMetadata, "true")
	set(v.Epoch > 0, AnnEpoch, strconv.FormatInt(v.Epoch, 10))
	set(v.Of != "", AnnOf, v.Of)
	set(v.Archive, AnnOnDelete, OnDeleteArchive)
	set(v.ArchiveFor > 0, AnnArchiveFor, v.ArchiveFor.String())
	return all
}

func (v Volume) source(kind Type) corev1.PersistentVolumeSource {
	if kind == Local {
		return corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: v.Path}}
	}
	pathType := corev1.HostPathDirectoryOrCreate
	if v.RequireBase || v.LimitID != "" {
		// Otherwise the kubelet would give the pod a new directory, on the root disk or with no limit.
		pathType = corev1.HostPathDirectory
	}
	return corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: v.Path, Type: &pathType}}
}

func (v Volume) affinity(kind Type) *corev1.VolumeNodeAffinity {
	requirement := corev1.NodeSelectorRequirement{
		Key: v.Node.LabelKey, Operator: corev1.NodeSelectorOpIn, Values: []string{v.Node.LabelValue},
	}
	if v.Shared {
		if kind != Local {
			return nil
		}
		// Kubernetes insists that a local PV has an affinity, so it gets one that every node meets.
		requirement = corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpExists}
	}
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{requirement}}},
	}}
}

// PathOf returns the directory of a hostPath or local PV, and "" for any other.
func PathOf(pv *corev1.PersistentVolume) string {
	switch {
	case pv.Spec.Local != nil:
		return path.Clean(pv.Spec.Local.Path)
	case pv.Spec.HostPath != nil:
		return path.Clean(pv.Spec.HostPath.Path)
	}
	return ""
}

// TypeOf returns the type of a PV that has a path.
func TypeOf(pv *corev1.PersistentVolume) Type {
	if pv.Spec.Local != nil {
		return Local
	}
	return HostPath
}

// FromPV reads any PV, whoever made it. What the PV does not say is left empty.
func FromPV(pv *corev1.PersistentVolume) Volume {
	annotations := pv.Annotations
	// An unreadable period keeps the archive for ever.
	archiveFor, _ := time.ParseDuration(annotations[AnnArchiveFor])
	// A size that is too large for a number counts as the largest.
	bytes, _ := Bytes(*pv.Spec.Capacity.Storage())
	v := Volume{
		PV: pv.Name, UID: pv.UID, Class: pv.Spec.StorageClassName,
		Node:    Node{Name: annotations[AnnNode], UID: types.UID(annotations[AnnNodeUID])},
		Base:    annotations[AnnBase],
		Path:    PathOf(pv),
		Bytes:   bytes,
		LimitID: annotations[AnnLimit],
		Of:      annotations[AnnOf],
		Copy:    wire.Consistency(annotations[AnnCopy]),

		HasMetadata: annotations[AnnMetadata] == "true",
		Choices: Choices{
			RequireBase: annotations[AnnRequireBase] == "true",
			RequireRoom: annotations[AnnRequireRoom] == "true",
			EnforceSize: annotations[AnnLimit] != "",
			Subvolume:   annotations[AnnSubvolume] == "true",
			Shareable:   annotations[AnnShareable] == "true",
			Archive:     annotations[AnnOnDelete] == OnDeleteArchive,
			ArchiveFor:  archiveFor,
		},
	}
	// An unreadable epoch counts as the first, on whose word no later copy is touched.
	if epoch, err := strconv.ParseUint(annotations[AnnEpoch], 10, 62); err == nil {
		v.Epoch = int64(epoch)
	}
	if !pv.CreationTimestamp.IsZero() {
		v.Since = pv.CreationTimestamp.Unix()
	}
	if ref := pv.Spec.ClaimRef; ref != nil {
		v.Claim = Claim{Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID}
	}
	v.unseal(pv)
	v.readAffinity(pv.Spec.NodeAffinity)
	return v
}

func (v *Volume) readAffinity(affinity *corev1.VolumeNodeAffinity) {
	if affinity == nil || affinity.Required == nil {
		v.Shared = true
		return
	}
	if len(affinity.Required.NodeSelectorTerms) != 1 {
		return
	}
	term := affinity.Required.NodeSelectorTerms[0]
	for _, field := range term.MatchFields {
		if namesOne(field) {
			v.Node.Name = field.Values[0]
		}
	}
	if slices.ContainsFunc(term.MatchExpressions, isFence) {
		term.MatchExpressions = slices.DeleteFunc(slices.Clone(term.MatchExpressions), isFence)
	}
	if len(term.MatchExpressions) != 1 {
		return
	}
	label := term.MatchExpressions[0]
	if namesOne(label) {
		v.Node.LabelKey, v.Node.LabelValue = label.Key, label.Values[0]
	}
	v.Shared = label.Operator == corev1.NodeSelectorOpExists && len(term.MatchFields) == 0
}

func namesOne(requirement corev1.NodeSelectorRequirement) bool {
	return requirement.Operator == corev1.NodeSelectorOpIn && len(requirement.Values) == 1
}

// Reclaimable reports whether the PV's data is to be wiped or archived.
func Reclaimable(pv *corev1.PersistentVolume) bool {
	return pv.Status.Phase == corev1.VolumeReleased &&
		pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete && !neverReclaimed(pv)
}

// AwaitsDeletion reports whether the PV is reclaimable and not yet done with: once our finalizer is off, it only waits for Kubernetes' own.
func AwaitsDeletion(pv *corev1.PersistentVolume) bool {
	return Reclaimable(pv) && (pv.DeletionTimestamp == nil || slices.Contains(pv.Finalizers, Finalizer))
}

// Unclaimed reports whether the PV was deleted while it had no claim, so that only our finalizer holds it.
func Unclaimed(pv *corev1.PersistentVolume) bool {
	return pv.DeletionTimestamp != nil && pv.Spec.ClaimRef == nil && slices.Contains(pv.Finalizers, Finalizer)
}

// MadeBy reports whether the PV names the provisioner as its own.
func MadeBy(pv *corev1.PersistentVolume, provisioner string) bool {
	return pv.Annotations[AnnProvisionedBy] == provisioner
}

// PVName is the name that the provisioner library gives a claim's PV.
func PVName(claim *corev1.PersistentVolumeClaim) string { return "pvc-" + string(claim.UID) }

// MovedBy reports whether the claim has been sent to another node than the one where its volume was begun.
func (v Volume) MovedBy(claim *corev1.PersistentVolumeClaim) bool {
	selected := claim.Annotations[AnnSelectedNode]
	return !v.Shared && selected != "" && selected != v.Node.Name
}

// On returns the volume with the node on which it is to be worked on. Nil leaves that to the scheduler.
func (v Volume) On(node *corev1.Node) Volume {
	v.Node.Name, v.Node.UID = "", ""
	if node != nil {
		v.Node.Name, v.Node.UID = node.Name, node.UID
	}
	return v
}
