package volume

import (
	"cmp"
	"encoding/json"
	"path"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/api/wire"
)

// A stand-in is a PV that no claim may have: a move's record, a copy that is to be retired or removed, or an archive that awaits its purge.
// Only this file knows their names.

const (
	// LabelStandIn is on each stand-in, and so is labelNoBackup, for which Velero leaves it out.
	LabelStandIn  = Prefix + "stand-in"
	labelNoBackup = "velero.io/exclude-from-backup"
	// annStandsFor holds the claim and the class that a stand-in's spec no longer names.
	annStandsFor = Prefix + "stands-for"

	// Kubernetes binds a PV to the claim that its reference names, or without one to any claim of its class.
	// No claim's name has a colon, and no class is to have this name.
	noClaim = ":stand-in"
	noClass = "stand-in.local.path.provisioner"
)

type standsFor struct {
	Claim Claim  `json:"claim"`
	Class string `json:"class"`
}

// RetiredPVName is the name of the PV that stands for the directory which a move has left. Its archive is named after it.
func RetiredPVName(pv, move string) string { return pv + "-moved-" + move }

// AbandonedPVName is the name of the PV that stands for the target of a move that was undone.
func AbandonedPVName(pv, move string) string { return pv + "-unmoved-" + move }

// LeftByMove reports whether a directory has the name that the archive gives to what a move of that PV has left.
func LeftByMove(dir, pv string) bool { return strings.HasPrefix(path.Base(dir), RetiredPVName(pv, "")) }

// DirectoryPrefixes returns how the default names of a volume's directories begin, in the archive too.
func DirectoryPrefixes(pv string) []string { return []string{pv + "_", RetiredPVName(pv, "")} }

var defaultName = regexp.MustCompile(`^(pvc-[0-9a-f-]{36})(?:` + RetiredPVName("", "[a-z0-9]+") + `)?_([a-z0-9-]+)_([a-z0-9.-]+)$`)

// ParseDefaultName returns the PV and the claim that a directory's name tells, if any. A name of the greatest length may have been cut short.
func ParseDefaultName(name string) (pv string, claim Claim) {
	parts := defaultName.FindStringSubmatch(name)
	if parts == nil || len(name) >= wire.MaxNameBytes {
		return "", Claim{}
	}
	return parts[1], Claim{Namespace: parts[2], Name: parts[3]}
}

// MovePVName is the name of the PV that records a volume's move. Its own directory is the move's target.
func MovePVName(pv string) string { return "move-" + pv }

// MoveSource returns the volume that is being moved, if the PV is the record of that.
func MoveSource(pv *corev1.PersistentVolume) (source Volume, ok bool) {
	text, ok := pv.Annotations[AnnMoveSource]
	return source, ok && strings.HasPrefix(pv.Name, MovePVName("")) && json.Unmarshal([]byte(text), &source) == nil
}

// ArchivePVName is the name of the PV that stands for a deleted volume's archive until it is purged.
func ArchivePVName(pv string) string { return "archive-" + pv }

// TimesAnArchive reports whether the PV only stands for an archive, or for a copy that is retired in place, until its purge.
func TimesAnArchive(pv *corev1.PersistentVolume) bool {
	return strings.HasPrefix(pv.Name, ArchivePVName("")) && pv.Status.Phase != corev1.VolumeBound && (pv.Annotations[AnnOf] != "" || FromPV(pv).IsArchive())
}

// IsStandIn reports whether the PV only stands for a directory that no claim is to use.
func IsStandIn(pv *corev1.PersistentVolume) bool {
	return pv.Annotations[AnnOf] != "" || TimesAnArchive(pv)
}

// IsRecord reports whether the PV is the record of a move.
func IsRecord(pv *corev1.PersistentVolume) bool {
	return strings.HasPrefix(pv.Name, MovePVName("")) && (pv.Annotations[AnnOf] != "" || pv.Annotations[AnnMoveSource] != "")
}

// neverReclaimed reports whether the PV keeps its directory whatever its policy says, since admins patch every PV's at once.
func neverReclaimed(pv *corev1.PersistentVolume) bool {
	return IsRecord(pv) || pv.Annotations[AnnPurgeAfter] != "" && TimesAnArchive(pv)
}

// Sealed returns a copy of a stand-in to which no claim can bind, even if its reference loses its UID or is removed.
func Sealed(pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	v := FromPV(pv)
	pv = pv.DeepCopy()
	if _, sealed := pv.Annotations[annStandsFor]; !sealed {
		text, _ := json.Marshal(standsFor{Claim: v.Claim, Class: v.Class})
		metav1.SetMetaDataAnnotation(&pv.ObjectMeta, annStandsFor, string(text))
	}
	metav1.SetMetaDataLabel(&pv.ObjectMeta, LabelStandIn, "true")
	metav1.SetMetaDataLabel(&pv.ObjectMeta, labelNoBackup, "true")
	if neverReclaimed(pv) {
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	}
	// The name still has its suffix if someone has spoilt the annotation.
	name := strings.TrimSuffix(v.Claim.Name, noClaim)
	// A UID that no claim has makes the PV Released.
	unbindable := Claim{Namespace: cmp.Or(v.Claim.Namespace, metav1.NamespaceDefault), Name: name + noClaim, UID: cmp.Or(v.Claim.UID, types.UID(pv.Name))}
	pv.Spec.ClaimRef, pv.Spec.StorageClassName = unbindable.Ref(), noClass
	return pv
}

// unseal gives the volume the claim and the class that its PV stands for.
func (v *Volume) unseal(pv *corev1.PersistentVolume) {
	var was standsFor
	if text, sealed := pv.Annotations[annStandsFor]; !sealed || json.Unmarshal([]byte(text), &was) != nil {
		return
	}
	if pv.Spec.ClaimRef == nil || strings.HasSuffix(v.Claim.Name, noClaim) {
		v.Claim = was.Claim
	}
	if v.Class == noClass {
		v.Class = was.Class
	}
}
