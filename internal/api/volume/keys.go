package volume

// Prefix begins every label and annotation key that is ours.
const Prefix = "local.path.provisioner/"

// Annotations that we put on a PV. They hold all that deleting it needs, so that its class may change or go.
const (
	AnnNode        = Prefix + "selected-node"
	AnnNodeUID     = Prefix + "node-uid"
	AnnBase        = Prefix + "base-path"
	AnnRequireBase = Prefix + "require-base-path"
	AnnRequireRoom = Prefix + "require-room"
	AnnShareable   = Prefix + "shareable"
	AnnLimit       = Prefix + "limit"
	AnnSubvolume   = Prefix + "subvolume"
	AnnMetadata    = Prefix + "metadata-file"
	AnnOnDelete    = Prefix + "on-delete"
	AnnArchiveFor  = Prefix + "archive-for"
	// AnnEpoch is the epoch of the copy that the PV names. It is absent for 0.
	AnnEpoch = Prefix + "epoch"
	// AnnDiskState is on a PV while its node's disks disagree with it, and holds a DiskState.
	AnnDiskState = Prefix + "disk-state"
	// AnnCopy is on a clone's PV, and holds its wire.Consistency.
	AnnCopy = Prefix + "copy"
	// AnnMetadataOutdated is on a PV from its expansion until its metadata file has the new size.
	AnnMetadataOutdated = Prefix + "metadata-outdated"
	// AnnOf is on a PV that only stands for a directory of another volume's, and names that volume's PV.
	AnnOf = Prefix + "directory-of"
	// AnnMayBeLast is on such a PV once that volume's own copy could not be seen. It holds that copy's epoch.
	AnnMayBeLast = Prefix + "may-be-last-copy"
	// AnnMoveSource is on the record of a move, and holds the JSON Volume that is being moved.
	AnnMoveSource = Prefix + "move-source"
	// AnnPurgeAfter, an RFC 3339 time, is on the PV that stands for an archive until its purge begins.
	AnnPurgeAfter = Prefix + "purge-after"
)

// Annotations that users put on a claim.
const (
	AnnSubpaths   = Prefix + "subpaths"
	AnnVolumeType = "volumeType"
	// These may be on the claim's class instead.
	AnnSchedule         = Prefix + "snapshots"
	AnnStandby          = Prefix + "standby"
	AnnStandbyBandwidth = Prefix + "standby-bandwidth"
	AnnStandbyMaxAge    = Prefix + "standby-max-age"
	AnnFailover         = Prefix + "failover"
)

// Keys of Kubernetes and of the provisioner library.
const (
	AnnProvisionedBy = "pv.kubernetes.io/provisioned-by"
	AnnBindCompleted = "pv.kubernetes.io/bind-completed"
	AnnSelectedNode  = "volume.kubernetes.io/selected-node"
	Finalizer        = "external-provisioner.volume.kubernetes.io/finalizer"
)

// OnDeleteArchive is the value of AnnOnDelete, and of the class parameter, that keeps a deleted volume's data.
const OnDeleteArchive = "archive"
