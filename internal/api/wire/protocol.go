// Package wire is the contract between the controller and the `volume` commands that it runs on a node.
//
// Helper pods outlive the controller that made them, so fields are only ever added.
package wire

import "time"

// Variables that scripts get. `volume create` and `volume delete` read them.
const (
	EnvDir       = "VOL_DIR"
	EnvMode      = "VOL_MODE"
	EnvSizeBytes = "VOL_SIZE_BYTES"
	EnvUser      = "VOL_USER"
	EnvGroup     = "VOL_GROUP"
	EnvPerm      = "VOL_PERM"
	// EnvBase is the base directory, which VOL_DIR lies strictly below.
	EnvBase = "VOL_BASE"
	// EnvSubpaths holds relative directories to make in the volume, one a line.
	EnvSubpaths = "VOL_SUBPATHS"
)

// Places inside a helper pod.
const (
	// RequestFile holds the JSON Request that all built-in steps of one pod share. `volume create` and `volume delete` take some of its fields.
	RequestFile = "/script/request"
	// MessageFile is the container's termination message.
	MessageFile = "/dev/termination-log"
	// SourceRoot is where Copy finds the source's base directory.
	SourceRoot = "/source"
	// HostRoot is where Survey and Scan find the node's root, read-only. Mounting each base instead would
	// make the kubelet either create a missing one or never start the pod.
	HostRoot = "/host"
)

// ArchiveDir is the folder, directly below a base, that holds archives. No volume's path has this element.
const ArchiveDir = ".archive"

// SnapshotDir is the folder, directly below a base, that holds what copies put aside. No volume's path has this element.
const SnapshotDir = ".local-path-snapshots"

// Prefixes of the lines that built-in steps print for the controller.
const (
	// ReportPrefix starts the line that holds the JSON Report of Survey and Scan. A short one is in the Result too.
	ReportPrefix = "report: "
	// ProgressPrefix starts a line for people, such as "copied 1.2 GiB of 5 GiB".
	ProgressPrefix = "progress: "
	// KeptPrefix starts the line in which a step says what data it left in place.
	KeptPrefix = "kept "
)

// Verb is a built-in step, run as `local-path-provisioner volume <verb>`. Every one can be repeated.
type Verb string

const (
	// Check comes before a teardown script that is not ours. It fails if the way from Base to Path passes a symlink,
	// or if Path is not Owner's. Otherwise it removes the metadata files, which the script would leave behind.
	Check Verb = "check"
	// Prepare makes Path's parents, and fails at a symlink. With RequireEmpty it fails if Path holds others' data.
	Prepare Verb = "prepare"
	// Limit makes Path if need be, sets or raises its hard limit to Bytes, sees that it is enforced,
	// and answers with the limit's ID. Given a LimitID it is an expansion, and Path must exist.
	Limit Verb = "limit"
	// Relimit follows a Copy that may have put a snapshot in Path's place. It limits that as Limit does, and finishes the copy.
	Relimit Verb = "relimit"
	// Subvolume makes Path a btrfs subvolume.
	Subvolume Verb = "subvolume"
	// Export serves Path as a tar, with Metadata in its header, to the command that has the secret of Stream.
	Export Verb = "export"
	// ExportGroup serves each of Stream.Group in a folder of its own, all from one instant. It leaves the tar without an end.
	ExportGroup Verb = "export-group"
	// Thaw ends a pause that another helper has abandoned, as every step does first if it has the node's cgroups.
	Thaw Verb = "thaw"
	// Watchdog does that again and again, in a container beside a step that pauses.
	Watchdog Verb = "watchdog"
	// Tidy removes from Base what no running copy has put aside, and all that a move of Owner has.
	Tidy Verb = "tidy"
	// MarkChanged has the metadata file of Path say that it is a copy whose files changed while they were read.
	MarkChanged Verb = "mark-changed"
	// TakeSnapshots makes each of Snapshots, all of one instant, or none. It succeeds if they are there already.
	TakeSnapshots Verb = "take-snapshots"
	// RemoveSnapshot removes the snapshot whose tree is Path, unless a helper is reading it.
	RemoveSnapshot Verb = "remove-snapshot"
	// ListSnapshots reports those of each of Bases that SnapshotSearch asks for.
	ListSnapshots Verb = "list-snapshots"
	// Import makes Path hold the tar that this command sends, in at most Bytes. If it fails, it removes what it has.
	Import Verb = "import"
	// Promote makes Path the volume's current copy, with the Standing in Metadata, and syncs that.
	Promote Verb = "promote"
	// Verify reports which of the Volumes of Bases fail their Proof, and the copies that Search asks for.
	Verify Verb = "verify"
	// Record writes Metadata for a directory that exists, and keeps what only the node knows of it.
	Record Verb = "record"
	// Unlimit clears LimitID once Path's data is gone, with what is left of its subvolume and qgroup.
	Unlimit Verb = "unlimit"
	// Subpaths makes Subpaths in Path, with Path's mode and owner.
	Subpaths Verb = "subpaths"
	// Copy makes Path an exact, synced copy of Source, discarding what an earlier try left in it.
	Copy Verb = "copy"
	// Send serves Path to the helper that PeerFile names, as Transfer says. Bytes is about what Path holds.
	Send Verb = "send"
	// Receive makes Path an exact, synced copy of what Send serves. It keeps what an earlier try got right.
	Receive Verb = "receive"
	// Rollback removes Path if it holds nothing but empty Subpaths, or a copy that no workload can have had,
	// then its empty parents and, if Limited, its limit. It succeeds and says so when it keeps data.
	Rollback Verb = "rollback"
	// Move renames Path to Target, never over anything, and prunes Path's empty parents.
	// It succeeds if Path is gone and Target is there, and with MissingOK if both are absent.
	Move Verb = "move"
	// Remove deletes Path as `volume delete` does and, if Limited, the limit that it finds on it.
	Remove Verb = "remove"
	// Adopt writes Metadata for a directory that exists, in place of the volumes that had it before.
	Adopt Verb = "adopt"
	// Disown removes Owner's metadata file, and leaves Path to the other volumes that have it.
	Disown Verb = "disown"
	// Survey reports the filesystem of each of Bases, the usage of each of its Volumes, and how Others relate to Path.
	Survey Verb = "survey"
	// Scan reports the archives of each of Bases, and the topmost directories that neither are nor hold its Volumes.
	// In place of one that holds directories with metadata files, it reports what is in it.
	Scan Verb = "scan"
)

// Request is the input of built-in steps. Paths are the node's own, absolute and clean, unless said otherwise.
type Request struct {
	Base string `json:"base,omitempty"`
	Path string `json:"path,omitempty"`

	Bytes        int64    `json:"bytes,omitempty"`
	LimitID      string   `json:"limitID,omitempty"`
	Limited      bool     `json:"limited,omitempty"`
	Subpaths     []string `json:"subpaths,omitempty"`
	RequireEmpty bool     `json:"requireEmpty,omitempty"`
	OwnCopy      bool     `json:"ownCopy,omitempty"`
	// Source is relative to SourceRoot.
	Source   string    `json:"source,omitempty"`
	Transfer *Transfer `json:"transfer,omitempty"`
	Stream   *Stream   `json:"stream,omitempty"`
	// Pause is for a step that reads a volume in use.
	Pause *Pause `json:"pause,omitempty"`
	// Snapshot says that each volume to be read may be a btrfs subvolume.
	Snapshot bool `json:"snapshot,omitempty"`
	// Snapshots is for TakeSnapshots.
	Snapshots []SnapshotSource `json:"snapshots,omitempty"`
	// Subvolume says that Path's class asks for one.
	Subvolume bool `json:"subvolume,omitempty"`
	// Target lies below Base.
	Target string `json:"target,omitempty"`
	// Size, if set, is written by Move to the metadata file, which an expansion has left out of date.
	Size string `json:"size,omitempty"`
	// MissingOK has a removal or a move that finds no directory say so in its Result.
	MissingOK bool `json:"missingOK,omitempty"`
	// TellFree has `volume create` put FreeBytes in its Result.
	TellFree bool `json:"tellFree,omitempty"`
	// TypedResult says that whoever asks can read a Result, as no earlier release can.
	TypedResult bool `json:"typedResult,omitempty"`
	// OwnScript says that the script is ours. Only then do `volume create` and `volume delete` heed TypedResult,
	// since their failure would be quoted in place of the output of a user's script.
	OwnScript bool `json:"ownScript,omitempty"`

	// Owner is the PV for which Path is removed or moved. The step fails if the metadata names a later volume.
	Owner string `json:"owner,omitempty"`
	// Epoch is that of the copy at Path, as the cluster knows it. A copy of a later epoch is not overwritten, moved or removed.
	Epoch int64 `json:"epoch,omitempty"`
	// Spare says that Owner's PV names another copy than Path. Move then retires Path, where it is if need be.
	Spare bool `json:"spare,omitempty"`
	// Move is the ID of the move that Receive or Copy works for.
	Move string `json:"move,omitempty"`
	// Proof, if set, is what Path must show before any work begins. SourceProof is the same for Source.
	Proof       *Proof     `json:"proof,omitempty"`
	SourceProof *Proof     `json:"sourceProof,omitempty"`
	Promotion   *Promotion `json:"promotion,omitempty"`
	// Settle is for a step that makes a volume of a standby. Its pod gets HostRoot, where the step sees how far the last sync has come on the
	// group's other members. Without it, Promote, Adopt and Move refuse a standby.
	Settle bool `json:"settle,omitempty"`
	// OwnerSince is set for a PV that a provisioner made without a metadata file. It is when that was.
	OwnerSince time.Time `json:"ownerSince,omitzero"`
	// Orphan says that Path has no PV. It is removed or moved only while Found.Owners would still be SeenOwners.
	Orphan     bool   `json:"orphan,omitempty"`
	SeenOwners string `json:"seenOwners,omitempty"`
	// Metadata is written by the first of our steps that makes a volume, and by Move for Target.
	Metadata *Metadata `json:"metadata,omitempty"`
	// InUse says that another PV has Path too, and Shared that Path is on a shared filesystem.
	InUse  bool `json:"inUse,omitempty"`
	Shared bool `json:"shared,omitempty"`
	// Use decides what Rollback does with the data that it finds.
	Use Use `json:"use,omitempty"`

	// Others are paths that may be other names for Path, or for a directory in or around it.
	Others []string `json:"others,omitempty"`

	Bases          []Base         `json:"bases,omitempty"`
	Search         *Search        `json:"search,omitempty"`
	SnapshotSearch SnapshotSearch `json:"snapshotSearch,omitzero"`
	// Budget bounds the time that Survey spends walking. Zero means no bound.
	Budget time.Duration `json:"budget,omitempty"`
}

// Use is what is known of whether a workload has had a volume that is rolled back. As a rule nothing is.
type Use string

const (
	// NeverBound is a volume whose PV the API server refused, so that even a finished copy may be removed.
	NeverBound Use = "never-bound"
	// MaybeUsed may have had a PV and a workload, both gone by now. Its data keeps its metadata file.
	MaybeUsed Use = "maybe-used"
)

// Base is a base directory and the volumes in it.
type Base struct {
	Path    string   `json:"path"`
	Volumes []Volume `json:"volumes,omitempty"`
	// Only, if set, has Scan report just these directories, at whatever depth, and only if it would report them or an ancestor.
	Only []string `json:"only,omitempty"`
}

// Volume is a directory, relative to its base.
type Volume struct {
	Dir     string `json:"dir"`
	LimitID string `json:"limitID,omitempty"`
	Proof   *Proof `json:"proof,omitempty"`
}

// Report is the result of Survey and Scan, in the order of Request.Bases.
type Report struct {
	Bases []BaseReport `json:"bases"`
	// Others has each of Request.Others as it is spelt on the way to Request.Path, so that they compare as text.
	Others []string `json:"others,omitempty"`
}

// BaseReport describes one base directory.
type BaseReport struct {
	Path string `json:"path"`
	// Missing says that the base does not exist. The figures are then those of its nearest ancestor.
	Missing bool `json:"missing,omitempty"`
	// Filesystem is equal for bases of one node that share their free space.
	Filesystem string `json:"filesystem"`
	TotalBytes int64  `json:"totalBytes"`
	FreeBytes  int64  `json:"freeBytes"`
	// Used maps Volume.Dir to bytes on disk. It lacks volumes that are missing or that the budget did not reach.
	Used map[string]int64 `json:"used,omitempty"`
	// TotalInodes and FreeInodes are 0 where the filesystem makes inodes as it needs them, as btrfs does.
	TotalInodes int64 `json:"totalInodes,omitempty"`
	FreeInodes  int64 `json:"freeInodes,omitempty"`
	// Inodes maps Volume.Dir to its files and directories, for the volumes that were walked.
	Inodes map[string]int64 `json:"inodes,omitempty"`
	// SizeLimits says why no size limit could be enforced here. It is empty if one could, or if that is not known.
	SizeLimits string `json:"sizeLimits,omitempty"`
	// Compresses says that data may take less space here than it has bytes.
	Compresses bool `json:"compresses,omitempty"`
	// Changes says how a copy finds what has changed here. It is empty from an earlier release.
	Changes Detection `json:"changes,omitempty"`
	// AsideBytes is what copies have put aside, if volumes were measured. Blocks that they share with a volume count too.
	AsideBytes int64 `json:"asideBytes,omitempty"`
	// HasSnapshots is Survey's word that ListSnapshots would find some. SnapshotBytes is what those take together, if they were measured.
	HasSnapshots  bool            `json:"hasSnapshots,omitempty"`
	Snapshots     []FoundSnapshot `json:"snapshots,omitempty"`
	SnapshotBytes int64           `json:"snapshotBytes,omitempty"`
	// Untidy is Verify's word that a killed helper has left something aside.
	Untidy bool `json:"untidy,omitempty"`
	// AwaitingLastPass names the PVs for which a move has left something aside.
	AwaitingLastPass []string `json:"awaitingLastPass,omitempty"`
	// Apparent maps Volume.Dir to what its data would take uncompressed, where the filesystem compresses.
	Apparent map[string]int64 `json:"apparent,omitempty"`
	// Refusals and, without a Search, Identities are what Verify found, by Volume.Dir.
	Identities map[string]string       `json:"identities,omitempty"`
	Refusals   map[string]RefusalError `json:"refusals,omitempty"`
	Copies     []FoundCopy             `json:"copies,omitempty"`
	// Found is what Scan found.
	Found []Found `json:"found,omitempty"`
	// Error says why this base could not be read. The other bases are still reported.
	Error string `json:"error,omitempty"`
}

// Found is an archive, or a directory that belongs to no volume.
type Found struct {
	Dir     string    `json:"dir"`
	Archive bool      `json:"archive,omitempty"`
	Bytes   int64     `json:"bytes"`
	Changed time.Time `json:"changed"`
	LimitID string    `json:"limitID,omitempty"`
	// Identity is that of FoundCopy.
	Identity string `json:"identity,omitempty"`
	// Owners is a digest of which volumes have metadata files for the directory or in it. It is empty if none has.
	Owners         string `json:"owners,omitempty"`
	UnfinishedCopy bool   `json:"unfinishedCopy,omitempty"`
	Empty          bool   `json:"empty,omitempty"`
	// Metadata is that of the last volume to have the directory.
	Metadata *Metadata `json:"metadata,omitempty"`
	// MetadataError says why one of the directory's files cannot be read.
	MetadataError string `json:"metadataError,omitempty"`
}
