package wire

import "time"

// MetadataDir is the folder, directly below a base, that holds the metadata files. No volume's path has this element.
const MetadataDir = ".local-path-metadata"

// MetadataVersion is the format that this release writes. It changes only if an older reader would be misled.
const MetadataVersion = 1

// Metadata is the content of a volume's metadata file, <base>/MetadataDir/<directory>/<PV>.json.
// docs/metadata.md describes it for users.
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

	// UnfinishedCopy says that the directory holds a part of a clone, an import or a moved volume, and nothing that a workload wrote.
	UnfinishedCopy bool `json:"unfinishedCopy,omitempty"`
	// Copy is set for a clone.
	Copy Consistency `json:"copy,omitempty"`
	// RestoredFrom is the archive that the directory was, relative to the base.
	RestoredFrom string `json:"restoredFrom,omitempty"`
	// Predecessors are the PVs that had a file for this directory, or for one above it, when this volume came.
	Predecessors []string `json:"predecessors,omitempty"`
}

// ClaimMetadata is what a metadata file keeps of a claim's own metadata.
type ClaimMetadata struct {
	Namespace string            `json:"namespace"`
	Name      string            `json:"name"`
	Labels    map[string]string `json:"labels,omitempty"`
	Created   time.Time         `json:"created,omitzero"`
}
