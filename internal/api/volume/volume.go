// Package volume describes a volume and the rules for its path, and keeps that description on its PV.
package volume

import (
	"cmp"
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/api/wire"
)

// Volume is one directory and what was decided about it. Helper pods carry it as JSON, so fields are only ever added.
type Volume struct {
	PV string `json:"pv,omitempty"`
	// UID is the PV's, and is empty until the PV is stored.
	UID   types.UID `json:"uid,omitempty"`
	Claim Claim     `json:"claim,omitzero"`
	Class string    `json:"class,omitempty"`

	// Node holds the directory or, if the filesystem is Shared, is merely where to run the helper.
	Node   Node `json:"node,omitzero"`
	Shared bool `json:"shared,omitempty"`
	// Base is empty for a PV that we did not make.
	Base  string `json:"base,omitempty"`
	Path  string `json:"path,omitempty"`
	Bytes int64  `json:"bytes,omitempty"`

	Choices
	// LimitID names the quota that enforces Bytes.
	LimitID string `json:"limitID,omitempty"`
	// HasMetadata says that a step of ours was to write the volume's metadata file.
	HasMetadata bool `json:"hasMetadata,omitempty"`
	// Epoch is that of the copy at Path.
	Epoch int64 `json:"epoch,omitempty"`
	// Since, in Unix seconds, is when the PV was created.
	Since int64 `json:"since,omitempty"`
	// Of is set if the PV only stands for a directory that a move gives to, or takes from, another PV. It is that PV's name.
	Of string `json:"of,omitempty"`

	// Copy is set for a clone.
	Copy wire.Consistency `json:"copy,omitempty"`

	// Making is set until the PV is stored.
	Making Making `json:"making,omitzero"`
}

// Choices are the class's decisions that outlive the class.
type Choices struct {
	RequireBase bool          `json:"requireBase,omitempty"`
	RequireRoom bool          `json:"requireRoom,omitempty"`
	EnforceSize bool          `json:"enforceSize,omitempty"`
	Subvolume   bool          `json:"subvolume,omitempty"`
	Shareable   bool          `json:"shareable,omitempty"`
	Archive     bool          `json:"archive,omitempty"`
	ArchiveFor  time.Duration `json:"archiveFor,omitempty"`
}

// Making is what finishing or undoing a half-made volume needs.
type Making struct {
	Subpaths []string `json:"subpaths,omitempty"`
	Source   Source   `json:"source,omitzero"`
	// OwnCopy says that the directory holds nothing but our copy of Source, so that it may be emptied.
	OwnCopy bool `json:"ownCopy,omitempty"`
	// ImportedWith names the claims of the same namespace that one command imports, if those are several.
	ImportedWith []string `json:"importedWith,omitempty"`
	// InUse says that the volume takes over or shares the directory of another PV.
	InUse bool     `json:"inUse,omitempty"`
	Use   wire.Use `json:"use,omitempty"`
}

// Source is the volume that a clone copies. It may be the tree of a snapshot, whose ID then stands for the PV.
type Source struct {
	PV     string `json:"pv"`
	Base   string `json:"base"`
	Path   string `json:"path"`
	Shared bool   `json:"shared,omitempty"`
	// Node is set if the source is on the disk of another node than the copy.
	Node Node `json:"node,omitzero"`
	// Snapshot says that the source is meant to be a btrfs subvolume.
	Snapshot bool `json:"snapshot,omitempty"`
	// Proof is zero if an earlier release began the clone.
	Proof wire.Proof `json:"proof,omitzero"`
}

// Volume returns the source as far as it is known. copiedOn is the copy's node.
func (s Source) Volume(copiedOn Node) Volume {
	return Volume{PV: s.PV, Base: s.Base, Path: s.Path, Shared: s.Shared, Node: cmp.Or(s.Node, copiedOn)}
}

// Remote reports whether the copy goes over the network.
func (s Source) Remote() bool { return s.Node != Node{} }

// Claim identifies a PersistentVolumeClaim.
type Claim struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

func (c Claim) String() string { return c.Namespace + "/" + c.Name }

// Ref names the claim for an event.
func (c Claim) Ref() *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: c.Namespace, Name: c.Name, UID: c.UID}
}

// Ref names the volume's PV for an event.
func (v Volume) Ref() *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolume", Name: v.PV, UID: v.UID}
}

// Node is all that is known of a volume's node. The label in the PV's affinity outranks the name.
type Node struct {
	Name       string    `json:"name,omitempty"`
	UID        types.UID `json:"uid,omitempty"`
	LabelKey   string    `json:"labelKey,omitempty"`
	LabelValue string    `json:"labelValue,omitempty"`
}

// Label is the node's label as a selector, or empty.
func (n Node) Label() string {
	if n.LabelKey == "" {
		return ""
	}
	return n.LabelKey + "=" + n.LabelValue
}

func (n Node) String() string {
	if n.Name != "" {
		return n.Name
	}
	return n.Label()
}

// Root is the directory that a helper mounts: the base or, where none is recorded, the parent.
func (v Volume) Root() string {
	if v.Base != "" {
		return v.Base
	}
	return path.Dir(v.Path)
}

// Dir is the path relative to Root.
func (v Volume) Dir() string {
	return strings.TrimPrefix(strings.TrimPrefix(v.Path, v.Root()), "/")
}

// SamePlace reports whether the two name one directory.
func (v Volume) SamePlace(other Volume) bool {
	return v.Path == other.Path && v.Shared == other.Shared && (v.Shared || v.Node.Name == other.Node.Name)
}

// IsClone reports whether the volume is being made as a copy.
func (v Volume) IsClone() bool { return v.Making.Source.PV != "" }

// IsSubvolume reports whether the directory was made as a btrfs subvolume, which a limit on btrfs also brings.
func (v Volume) IsSubvolume() bool { return v.Subvolume || strings.HasPrefix(v.LimitID, "qgroup-") }

// IsArchive reports whether the directory lies in its base's archive folder.
func (v Volume) IsArchive() bool { return path.Base(path.Dir(v.Path)) == wire.ArchiveDir }

// IsSnapshot reports whether the directory is the tree of a snapshot.
func (v Volume) IsSnapshot() bool {
	_, ok := wire.SnapshotAt(v.Path)
	return ok
}

// Where names the directory for people.
func (v Volume) Where() string {
	if v.Shared {
		return v.Path + " on the shared filesystem"
	}
	return v.Path + " on " + v.Node.String()
}

// Owner is the owner and mode of a new directory, as scripts get them. Empty means the script's default.
type Owner struct {
	User, Group, Perm string
}
