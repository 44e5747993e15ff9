package snapshot

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"local-path-provisioner/internal/api/wire"
)

// Key returns a VolumeSnapshot's namespace/name.
func Key(s *snapshotv1.VolumeSnapshot) string { return s.Namespace + "/" + s.Name }

// Cause is the task.BlockedError.On of work that waits for the VolumeSnapshot with this key.
func Cause(key string) string { return "volumesnapshot/" + key }

// Ref names a VolumeSnapshot for an event, or for its content.
func Ref(s *snapshotv1.VolumeSnapshot) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: snapshotv1.SchemeGroupVersion.String(), Kind: "VolumeSnapshot", Namespace: s.Namespace, Name: s.Name, UID: s.UID}
}

// ContentRef names a content for an event.
func ContentRef(content *snapshotv1.VolumeSnapshotContent) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: snapshotv1.SchemeGroupVersion.String(), Kind: "VolumeSnapshotContent", Name: content.Name, UID: content.UID}
}

// SourceClaim returns the namespace/name of the claim that a snapshot is to be taken of. It is "" for a pre-provisioned one.
func SourceClaim(s *snapshotv1.VolumeSnapshot) string {
	if name := s.Spec.Source.PersistentVolumeClaimName; name != nil {
		return s.Namespace + "/" + *name
	}
	return ""
}

// NameOf returns the name by which the admin's commands know a snapshot.
func NameOf(s *snapshotv1.VolumeSnapshot) string { return cmp.Or(s.Labels[LabelName], s.Name) }

// ContentName is the one that Kubernetes' snapshot controller looks for, unless the snapshot names another.
func ContentName(s *snapshotv1.VolumeSnapshot) string {
	return ptr.Deref(s.Spec.Source.VolumeSnapshotContentName, "snapcontent-"+string(s.UID))
}

// SnapshotKey returns the namespace/name of the VolumeSnapshot that a content is for.
func SnapshotKey(content *snapshotv1.VolumeSnapshotContent) string { //nolint:revive // Key is that of a VolumeSnapshot.
	return content.Spec.VolumeSnapshotRef.Namespace + "/" + content.Spec.VolumeSnapshotRef.Name
}

// Bound reports whether a content is that very VolumeSnapshot's.
func Bound(s *snapshotv1.VolumeSnapshot, content *snapshotv1.VolumeSnapshotContent) bool {
	return content.Name == ContentName(s) && SnapshotKey(content) == Key(s) && content.Spec.VolumeSnapshotRef.UID == s.UID
}

// IDOf returns the ID of the snapshot that is taken for a content.
func IDOf(content *snapshotv1.VolumeSnapshotContent) string {
	return "snapshot-" + string(content.Spec.VolumeSnapshotRef.UID)
}

// HandleOf returns "" for a content whose snapshot is still to be taken.
func HandleOf(content *snapshotv1.VolumeSnapshotContent) string {
	return cmp.Or(ptr.Deref(content.Spec.Source.SnapshotHandle, ""), ptr.Deref(StatusOf(content).SnapshotHandle, ""))
}

// StatusOf returns the zero status for a content that has none.
func StatusOf(content *snapshotv1.VolumeSnapshotContent) snapshotv1.VolumeSnapshotContentStatus {
	return ptr.Deref(content.Status, snapshotv1.VolumeSnapshotContentStatus{})
}

// Taken reports whether a content's snapshot has been seen on its disk. Ready says that it can also be reached.
func Taken(content *snapshotv1.VolumeSnapshotContent) bool {
	return StatusOf(content).CreationTime != nil
}

// Ready reports whether a content's snapshot can be used.
func Ready(content *snapshotv1.VolumeSnapshotContent) bool {
	return ptr.Deref(StatusOf(content).ReadyToUse, false)
}

// TakenAt returns the instant that a content's snapshot shows.
func TakenAt(content *snapshotv1.VolumeSnapshotContent) time.Time {
	return time.Unix(0, ptr.Deref(StatusOf(content).CreationTime, 0)).UTC()
}

// Failure returns why a content is not ready, or "".
func Failure(content *snapshotv1.VolumeSnapshotContent) string {
	return MessageOf(StatusOf(content).Error)
}

// MessageOf takes nil.
func MessageOf(failure *snapshotv1.VolumeSnapshotError) string {
	if failure == nil {
		return ""
	}
	return ptr.Deref(failure.Message, "")
}

// NewContent returns the content for a snapshot that is to be taken of a PV.
func NewContent(s *snapshotv1.VolumeSnapshot, class *snapshotv1.VolumeSnapshotClass, pv string) *snapshotv1.VolumeSnapshotContent {
	return &snapshotv1.VolumeSnapshotContent{
		ObjectMeta: metav1.ObjectMeta{Name: ContentName(s), Finalizers: []string{ContentFinalizer}},
		Spec: snapshotv1.VolumeSnapshotContentSpec{
			VolumeSnapshotRef: *Ref(s), Driver: class.Driver, DeletionPolicy: class.DeletionPolicy, VolumeSnapshotClassName: &class.Name,
			Source: snapshotv1.VolumeSnapshotContentSource{VolumeHandle: &pv}, SourceVolumeMode: new(corev1.PersistentVolumeFilesystem),
		},
	}
}

// Together returns the names of the snapshots that are to be of the same instant as this one, in order and with its own.
func Together(s *snapshotv1.VolumeSnapshot) []string {
	names := append(listed(s.Annotations[AnnTogether]), s.Name)
	slices.Sort(names)
	return slices.Compact(names)
}

// listed splits a list that has commas, spaces or line breaks between its items.
func listed(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// ObjectName returns the name of the VolumeSnapshot that one claim gets for a snapshot with this name.
func ObjectName(name, claim string) string {
	whole := name + "-" + claim
	if len(whole) <= validation.DNS1123SubdomainMaxLength {
		return whole
	}
	suffix := fmt.Sprintf("-%.8x", sha256.Sum256([]byte(whole)))
	return strings.TrimRight(whole[:validation.DNS1123SubdomainMaxLength-len(suffix)], ".-") + suffix
}

// NewGroup returns the VolumeSnapshots that take some claims of a namespace at one instant.
func NewGroup(namespace, name, class string, claims []string) (group []*snapshotv1.VolumeSnapshot) {
	var names []string
	for _, claim := range claims {
		names = append(names, ObjectName(name, claim))
	}
	for i, claim := range claims {
		s := &snapshotv1.VolumeSnapshot{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: names[i], Labels: map[string]string{LabelName: name}, Annotations: map[string]string{}},
			Spec:       snapshotv1.VolumeSnapshotSpec{VolumeSnapshotClassName: &class, Source: snapshotv1.VolumeSnapshotSource{PersistentVolumeClaimName: &claim}},
		}
		if len(claims) > 1 {
			s.Annotations[AnnTogether] = strings.Join(names, ",")
		}
		group = append(group, s)
	}
	return group
}

// Metadata returns what a snapshot's folder is to say of it.
func Metadata(s *snapshotv1.VolumeSnapshot, content *snapshotv1.VolumeSnapshotContent, of wire.Metadata) wire.SnapshotMetadata {
	return wire.SnapshotMetadata{
		ID: IDOf(content), Name: s.Name, Labels: only(s.Labels, LabelName), Annotations: only(s.Annotations, AnnKeep, AnnScheduled),
		Class: ptr.Deref(content.Spec.VolumeSnapshotClassName, ""), DeletionPolicy: string(content.Spec.DeletionPolicy), Volume: of,
	}
}

func only(all map[string]string, keys ...string) map[string]string {
	some := map[string]string{}
	for _, key := range keys {
		if value, ok := all[key]; ok && len(value) <= validation.LabelValueMaxLength {
			some[key] = value
		}
	}
	return some
}

// Recovered returns the pre-provisioned objects for a snapshot that a disk has.
func Recovered(m wire.SnapshotMetadata, at Stored, driver string) (*snapshotv1.VolumeSnapshot, *snapshotv1.VolumeSnapshotContent) {
	content := &snapshotv1.VolumeSnapshotContent{
		// A disk that is carried to another node has the same IDs under new handles.
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("restored-%s-%.3x", m.ID, sha256.Sum256([]byte(at.Handle())))},
		Spec: snapshotv1.VolumeSnapshotContentSpec{
			VolumeSnapshotRef: corev1.ObjectReference{Namespace: m.Volume.Claim.Namespace, Name: m.Name},
			Driver:            driver, DeletionPolicy: snapshotv1.VolumeSnapshotContentRetain,
			Source: snapshotv1.VolumeSnapshotContentSource{SnapshotHandle: new(at.Handle())}, SourceVolumeMode: new(corev1.PersistentVolumeFilesystem),
		},
	}
	if m.DeletionPolicy == string(snapshotv1.VolumeSnapshotContentDelete) {
		content.Spec.DeletionPolicy = snapshotv1.VolumeSnapshotContentDelete
	}
	return &snapshotv1.VolumeSnapshot{
		ObjectMeta: metav1.ObjectMeta{Namespace: m.Volume.Claim.Namespace, Name: m.Name, Labels: m.Labels, Annotations: m.Annotations},
		Spec:       snapshotv1.VolumeSnapshotSpec{Source: snapshotv1.VolumeSnapshotSource{VolumeSnapshotContentName: &content.Name}},
	}, content
}
