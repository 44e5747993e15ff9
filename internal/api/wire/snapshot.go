package wire

import (
	"path"
	"time"
)

// A snapshot is the folder <base>/SnapshotStore/<ID>, with the volume's files in SnapshotTree.
const (
	// SnapshotStore is not SnapshotDir, from which every release removes what no helper has locked. No volume's path has this element.
	SnapshotStore = ".local-path-volumesnapshots"
	SnapshotTree  = "tree"
)

// SnapshotFolder returns the path of a snapshot's folder.
func SnapshotFolder(base, id string) string { return path.Join(base, SnapshotStore, id) }

// SnapshotAt returns the ID of the snapshot whose tree has this path. It reports false for any other path.
func SnapshotAt(tree string) (id string, ok bool) {
	folder := path.Dir(tree)
	return path.Base(folder), path.Base(tree) == SnapshotTree && path.Base(path.Dir(folder)) == SnapshotStore
}

// SnapshotVersion is the format of the SnapshotMetadata that this release writes. It changes only if an older reader would be misled.
const SnapshotVersion = 1

// SnapshotMetadata is the content of the file snapshot.json in a snapshot's folder. It has all that is needed to make its objects again.
type SnapshotMetadata struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	// Name, Labels and Annotations are the VolumeSnapshot's. Of the last two, only ours are kept.
	Name           string            `json:"name"`
	Labels         map[string]string `json:"labels,omitempty"`
	Annotations    map[string]string `json:"annotations,omitempty"`
	Class          string            `json:"class,omitempty"`
	DeletionPolicy string            `json:"deletionPolicy"`
	Volume         Metadata          `json:"volume"`

	// The node fills in the rest. Snapshots of one instant have the very same TakenAt.
	TakenAt time.Time `json:"takenAt,omitzero"`
	Moment
	Subvolume bool `json:"subvolume,omitempty"`
	// UsedBytes is what the volume took on its disk.
	UsedBytes int64 `json:"usedBytes,omitempty"`
}

// SnapshotSource is one of the volumes that TakeSnapshots reads.
type SnapshotSource struct {
	Base     string           `json:"base"`
	Path     string           `json:"path"`
	Proof    Proof            `json:"proof"`
	Metadata SnapshotMetadata `json:"metadata"`
}

// SnapshotSearch says what ListSnapshots reports.
type SnapshotSearch struct {
	// ID, if set, takes only that snapshot, without its claim's labels and annotations.
	ID string `json:"id,omitempty"`
	// Measure has them walked. What they share with the Volumes of their base does not count as theirs.
	Measure bool `json:"measure,omitempty"`
}

// FoundSnapshot is a folder in a SnapshotStore.
type FoundSnapshot struct {
	// SnapshotMetadata has only its ID if there is a Damage.
	SnapshotMetadata
	// Damage says why the folder cannot be used, as when its removal has begun.
	Damage string `json:"damage,omitempty"`
	// ExclusiveBytes is what removing this snapshot alone would free.
	ExclusiveBytes int64 `json:"exclusiveBytes,omitempty"`
}
