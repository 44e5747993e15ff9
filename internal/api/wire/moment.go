package wire

import (
	"cmp"
	"fmt"
	"time"
)

// Places of a helper that may freeze or thaw pods.
const (
	// NodeCgroups is where it finds its node's /sys/fs/cgroup.
	NodeCgroups = "/node-cgroups"
	// NodeRun is where it finds RunDir.
	NodeRun = "/node-run"
	// RunDir is the node's folder for the record of a pause. It is in memory, so a full disk does not matter, and a reboot empties it.
	RunDir = "/run/local-path-provisioner"
)

// AnnMaxPause is the annotation of a claim or a class that gives Pause.Limit.
const AnnMaxPause = "local.path.provisioner/max-pause"

// Pause says which pods write to the volumes that a step reads, and for how long they may be frozen.
type Pause struct {
	// Pods are their UIDs.
	Pods  []string      `json:"pods,omitempty"`
	Limit time.Duration `json:"limit,omitempty"`
	// Forbidden, if set, says why they may not be frozen, and how to change that.
	Forbidden string `json:"forbidden,omitempty"`
}

// Possible reports whether there are pods that may be frozen. It takes nil.
func (p *Pause) Possible() bool {
	return p != nil && len(p.Pods) > 0 && p.Limit > 0 && p.Forbidden == ""
}

// WhyImpossible gives the cause and the fix.
func (p *Pause) WhyImpossible() string {
	return cmp.Or(p.Forbidden, "no pod to pause was known when the copy began; stop what writes to the volume, or try again")
}

// Consistency says whether a copy shows its source as it was at one moment.
type Consistency string

const (
	// FromSnapshot is as after a power cut at one moment.
	FromSnapshot Consistency = "snapshot"
	// Paused got its last changes while its workload was frozen, and so is as good.
	Paused Consistency = "paused"
	// Unchanged was read while no file changed, and so is as good too.
	Unchanged Consistency = "unchanged"
	// Changed has files from different moments.
	Changed Consistency = "changed"
)

// Describe ends a sentence that begins with "the copy".
func (c Consistency) Describe() string {
	switch c {
	case FromSnapshot:
		return "is consistent: it was read from a snapshot"
	case Paused:
		return "is consistent: its workload was paused"
	case Unchanged:
		return "is consistent: no file changed while it was read"
	default:
		return "may be inconsistent: files changed while it was read, so a database may not recover from it"
	}
}

// Moment is the consistency that a copy got, and how.
type Moment struct {
	Consistency Consistency `json:"consistency,omitempty"`
	// PausedFor is set for Paused.
	PausedFor time.Duration `json:"pausedFor,omitempty"`
	// Cause may be set for Changed, and says why there was no pause or that did not help, and what to change.
	Cause string `json:"cause,omitempty"`
}

// Explain ends a sentence that begins with "the copy".
func (m Moment) Explain() string {
	switch text := m.Consistency.Describe(); {
	case m.PausedFor > 0:
		return fmt.Sprintf("%s for %s", text, max(time.Millisecond, m.PausedFor.Round(time.Millisecond)))
	case m.Cause != "":
		return text + "; " + LastLines(m.Cause)
	default:
		return text
	}
}

// Detection is how a copy finds what has changed on a filesystem, which decides how long it pauses a workload.
type Detection string

const (
	// ByExtents reads no data during a pause.
	ByExtents Detection = "extents"
	// ByTimes reads each file that has changed.
	ByTimes Detection = "times"
	// ByContent reads every file, twice.
	ByContent Detection = "content"
)
