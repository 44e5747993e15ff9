package wire

import (
	"fmt"
	"time"
)

// Role says what one of a volume's directories, a copy, is to the volume.
type Role string

const (
	// Current is the copy that the PV names.
	Current Role = "current"
	// Incoming is being filled, or waits to be promoted.
	Incoming Role = "incoming"
	// Retired was current, and is kept for a time.
	Retired Role = "retired"
	// Standby holds one recent instant of the volume, on another node.
	Standby Role = "standby"
)

// Standing is the part of a metadata file that ranks a copy among the others of its volume.
type Standing struct {
	// Role may be empty. Metadata.CopyRole says what that means.
	Role Role `json:"role,omitempty"`
	// Epoch counts the volume's promotions. An incoming copy or a standby has its source's, and a retired one keeps its last.
	Epoch int64 `json:"epoch,omitempty"`
	// Move is the ID of the move that fills the copy, or that promoted it.
	Move string `json:"move,omitempty"`
	// ReadAt is when the last whole pass into the copy began. No file in it is older than that. For a standby it is its instant.
	ReadAt time.Time `json:"readAt,omitzero"`
	// Sync names a standby's instant. The members of a group have the same.
	Sync string `json:"sync,omitempty"`
	// RetiredAt is when a retired copy was marked as that.
	RetiredAt time.Time `json:"retiredAt,omitzero"`
}

// Proof is what a directory must show before it is taken for the volume that a PV names.
type Proof struct {
	PV    string `json:"pv"`
	Epoch int64  `json:"epoch,omitempty"`
	// HasMetadata says that the volume was to have a metadata file.
	HasMetadata bool `json:"hasMetadata,omitempty"`
	// Since, in Unix seconds, is a time at which the volume's directory existed already.
	Since int64 `json:"since,omitempty"`
}

// Promotion is the part of a request that only Promote has.
type Promotion struct {
	// Chosen says that the copy is not the target of this move's last pass, so it may have any role.
	Chosen bool `json:"chosen,omitempty"`
	// Standby says that the copy must be a standby, unless an earlier try has promoted it.
	Standby bool `json:"standby,omitempty"`
	// Proof, if set, is what the copy must show, unless an earlier try has promoted it.
	Proof *Proof `json:"proof,omitempty"`
	// From is where the copy lies, if it is in the archive.
	From string `json:"from,omitempty"`
}

// RefusalKind says why a node did not do a task, where the controller acts on the cause.
type RefusalKind string

const (
	// Missing is a directory that is absent, or is not the volume's, as when its disk is not mounted.
	Missing RefusalKind = "Missing"
	// Outdated is a task that the disk shows to come from an earlier state of the cluster.
	Outdated RefusalKind = "Outdated"
	// Unwritable is a metadata file that cannot be written, since its disk is full or read-only.
	Unwritable RefusalKind = "Unwritable"
)

// RefusalError is a node's refusal. Nothing on the disk has changed.
type RefusalError struct {
	Kind    RefusalKind `json:"kind"`
	Message string      `json:"message"`
}

func (r RefusalError) Error() string { return r.Message }

// Refuse returns a RefusalError.
func Refuse(kind RefusalKind, format string, args ...any) error {
	return RefusalError{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

// Search says which copies Verify reports. The zero Search takes those of any volume that has been moved, or is being moved.
type Search struct {
	// PV, if set, takes all copies of that volume and no others, and has them measured.
	PV string `json:"pv,omitempty"`
	// Prefixes begin the names by which those of its copies are known that have no metadata file.
	Prefixes []string `json:"prefixes,omitempty"`
	// Claim, as namespace/name, does the same for every volume that a claim of that name has had.
	Claim string `json:"claim,omitempty"`
}

// Measures reports whether the search walks the copies that it finds.
func (s Search) Measures() bool { return s.PV != "" || s.Claim != "" }

// FoundCopy is a directory that holds a volume's data.
type FoundCopy struct {
	// Dir is relative to its base.
	Dir string `json:"dir"`
	PV  string `json:"pv"`
	// Standing always has a Role. A copy without a metadata file is known by its name, and counts as Current at epoch 0.
	Standing
	HasMetadata bool        `json:"hasMetadata,omitempty"`
	Consistency Consistency `json:"consistency,omitempty"`
	// Partial says that files are lacking: no pass into the copy has ended, or its removal has begun.
	Partial bool `json:"partial,omitempty"`
	// Journaled says that a standby has a sync in its journal, which is completed or dropped before the copy is used.
	Journaled bool `json:"journaled,omitempty"`
	// Identity is equal for one directory that is seen under two names, or from two nodes.
	Identity string `json:"identity"`

	// These are set for a copy that was measured.
	Bytes   int64     `json:"bytes,omitempty"`
	Changed time.Time `json:"changed,omitzero"`
	Empty   bool      `json:"empty,omitempty"`
	LimitID string    `json:"limitID,omitempty"`
}
