// Package snapshot describes a volume's snapshot, and keeps that description on Kubernetes' VolumeSnapshot and VolumeSnapshotContent.
package snapshot

import "local-path-provisioner/internal/api/volume"

// Keys that users put on a VolumeSnapshot.
const (
	// LabelName gives the snapshots of several claims one name.
	LabelName = volume.Prefix + "snapshot"
	// AnnTogether lists, with commas between them, the VolumeSnapshots that are taken at the same instant. Each of them has the same list.
	AnnTogether = volume.Prefix + "together"
	// AnnKeep is how long after its creation the VolumeSnapshot is deleted.
	AnnKeep = volume.Prefix + "keep"
)

// Keys that we put on the two.
const (
	// AnnScheduled is on a VolumeSnapshot that a schedule has made, and holds the RFC 3339 time of that.
	AnnScheduled = volume.Prefix + "scheduled"
	// AnnStored is on a content from just before its first helper starts, and holds the JSON Stored.
	AnnStored = volume.Prefix + "stored"
	// Finalizer keeps a VolumeSnapshot while something is being made from it, and until its content has been deleted.
	Finalizer = volume.Prefix + "snapshot"
)

// Keys of Kubernetes' snapshot API.
const (
	// ContentFinalizer is for whoever holds a content's data to remove.
	ContentFinalizer = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection"
	AnnDefaultClass  = "snapshot.storage.kubernetes.io/is-default-class"
)
