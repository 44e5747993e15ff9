package wire

import "time"

// Duties are all the standbys in which one node takes part. Its resident helper carries them out until it gets others, with or without a controller.
type Duties struct {
	// Sources are the groups whose volumes are on the node, and Standbys those whose standbys are.
	Sources, Standbys []Duty
}

// Duty is one node's part in the syncs of one group.
type Duty struct {
	Group string
	// Members are in the same order on both nodes.
	Members []SyncMember
	// Peer is the other node's helper. It is zero if the controller knows of none, and the last one then stands.
	Peer Peer

	// The rest is only for a source. Bandwidth, if set, is the most bytes a second.
	Interval  time.Duration
	Bandwidth int64
	Pause     Pause
	// LastSync, if set, asks for one sync of volumes that no process has mounted. Each request has a text of its own.
	LastSync string
}

// SyncMember is a volume's directory on one of the two nodes.
type SyncMember struct {
	Base, Path string
	// Proof is what the volume must show. A standby takes only its PV and its epoch.
	Proof Proof
	// Size is for a standby's metadata file.
	Size string
	// Vacated is set for a directory that was the volume until a switch-over.
	Vacated Vacated
}

// Vacated says at which epoch, and until when, a directory was the volume.
type Vacated struct {
	Epoch int64
	At    time.Time
}

// DutyReport has the state of each duty, by group.
type DutyReport struct {
	Sources  map[string]SourceStatus
	Standbys map[string]StandbyStatus
}

// SourceStatus is how the sending of a group goes.
type SourceStatus struct {
	// CaughtUp says that the standby is connected and has been sent nearly all, so that a last sync would be short.
	CaughtUp bool
	// LastSync is the latest Duty.LastSync that has been done.
	LastSync string
	// Sent counts the bytes that the latest sync found to differ, and Paused is how long it froze the workload.
	Sent    int64
	Paused  time.Duration
	Problem SyncProblem
}

// StandbyStatus is what a node has of a group.
type StandbyStatus struct {
	// Whole says that every member holds one instant, which is Age old.
	Whole   bool
	Age     time.Duration
	Problem SyncProblem
}

// SyncProblem is why the latest sync has failed. It is zero after one that has not.
type SyncProblem struct {
	Message string
	// Refusal is set if a directory is not the copy that the duty takes it for.
	Refusal RefusalKind
	// Link says that only the connection has failed, so that the other node may know the cause.
	Link bool
}
