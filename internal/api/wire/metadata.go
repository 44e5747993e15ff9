package wire

import "time"

// MetadataDir is the folder, directly below a base, that holds the metadata files. No volume's path has this element.
const MetadataDir = ".local-path-metadata"

// MetadataVersion is the format that this release writes. It changes only if an older reader would be misled.
const MetadataVersion = 1

// Metadata is the content of a volume's metadata file, <base>/MetadataDir/<directory>/<PV>.json.
// docs/reference/metadata.md describes it for users.
type Metadata struct {
	Version int `json:"version"`
	// Directory is relative to the base.
	Directory string        `json:"directory"`
	PV        string        `json:"pv"`
	Claim     ClaimMetadata `json:"claim"`

	StorageClass  string   `json:"storageClass"`
	Size          string   `json:"size"`
	AccessModes   []string `json:"accessModes"`
	ReclaimPolicy string   `json:"reclaimPolicy"`
	VolumeType    string   `json:"volumeType"`
	// OnDelete and ArchiveFor are written as the class parameters are.
	OnDelete   string `json:"onDelete,omitempty"`
	ArchiveFor string `json:"archiveFor,omitempty"`

	Standing
	// MountPoint says that the directory was a mount point when the file was written.
	MountPoint bool `json:"mountPoint,omitempty"`

	// UnfinishedCopy says that the directory holds a part of a clone, an import or a moved volume, or a standby, and nothing that a workload wrote.
	UnfinishedCopy bool `json:"unfinishedCopy,omitempty"`
	// Copy is set for a clone, and for the target of a move.
	Copy Consistency `json:"copy,omitempty"`
	// RestoredFrom is the archive that the directory was, relative to the base.
	RestoredFrom string `json:"restoredFrom,omitempty"`
	// Predecessors are the PVs that had a file for this directory, or for one above it, when this volume came.
	Predecessors []string `json:"predecessors,omitempty"`
}

// CopyRole returns the role, also of a file that states none.
func (m Metadata) CopyRole() Role {
	switch {
	case m.Role != "":
		return m.Role
	case m.UnfinishedCopy:
		return Incoming
	}
	return Current
}

// Partial reports whether the directory lacks files, since no pass into it has ended, or its removal has begun.
func (m Metadata) Partial() bool { return m.UnfinishedCopy && m.ReadAt.IsZero() }

// ClaimMetadata is what a metadata file keeps of a claim's own metadata.
type ClaimMetadata struct {
	Namespace string            `json:"namespace"`
	Name      string            `json:"name"`
	Labels    map[string]string `json:"labels,omitempty"`
	// Annotations leaves out those of binding and placement.
	Annotations map[string]string `json:"annotations,omitempty"`
	Created     time.Time         `json:"created,omitzero"`
}
