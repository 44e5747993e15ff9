// Package task describes the work that is done on a node, and leaves open how it gets there.
package task

import (
	"context"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// Runner does a task on its node, or takes up the same task if it is already under way, and waits for its end.
type Runner interface {
	// Run's Result says how far the task got even when it fails. The guard may be nil.
	Run(ctx context.Context, t Task, guard *Guard) (Result, error)
}

// Guard checks that a task is still right, since it can wait for hours between its planning and its start.
// An error from a check ends Run, and leaves work that has begun as it is.
type Guard struct {
	// Wanted, if set, is asked at least once a second while no script runs. It reads only caches.
	Wanted func() error
	// Confirm, if set, is asked after the last wait, just before work starts.
	Confirm func(context.Context) error
	// MayBegin, if set, is asked while both helpers of a transfer wait. No data flows until it says yes.
	MayBegin func() bool
}

// Stream is the caller's end of an export or an import.
type Stream struct {
	Secret wire.Secret
	// Use is called once with the connection. If it waits for something else when the task fails, it is left behind.
	Use func(io.ReadWriter) error
}

// Action is a kind of task. One subject has at most one task of a kind at a time.
type Action string

// The actions. Admins' commands name some more of their own.
const (
	Create   Action = "create"
	Delete   Action = "delete"
	Archive  Action = "archive"
	Rollback Action = "rollback"
	Resize   Action = "resize"
	Survey   Action = "survey"
	Probe    Action = "probe"
	Disown   Action = "disown"
	Find     Action = "find"
	// Verify compares a node's disks with the PVs.
	Verify Action = "verify"
	// Plan looks at the disks for a move or a standby.
	Plan Action = "plan"
	// Tidy cleans up after a copy whose helper has died.
	Tidy Action = "tidy"
	// Snapshot takes some, FindSnapshot looks for one, and RemoveSnapshot removes one.
	Snapshot       Action = "snapshot"
	FindSnapshot   Action = "find-snapshot"
	RemoveSnapshot Action = "remove-snapshot"
	// Move is all work on a move's target, and Send the source's side of any transfer.
	Move Action = "move"
	Send Action = "send"
	// Standby is all work on a standby's directory but its syncs and its teardown.
	Standby Action = "standby"
	// Record is also an admin's, and Export and Import are only that.
	Record Action = "record"
	Export Action = "export"
	Import Action = "import"
)

// Serves reports whether the action reads a volume for someone else.
func (a Action) Serves() bool { return a == Send || a == Export }

// Durable reports whether a finished task stays on record until the PV shows its outcome.
func (a Action) Durable() bool { return a == Create || a == Delete || a == Archive }

// Task is a few steps to run in order on one node.
type Task struct {
	Action Action
	// Subject is the PV's name or, for a task about a whole node, another name that is valid for an object.
	Subject string
	// Volume gives the node, which may be left open on a shared filesystem, and the base that the steps may write to.
	// Without a Path, the steps get the node's root, read-only.
	Volume  volume.Volume
	Owner   volume.Owner
	Steps   []Step
	Request wire.Request
	// Sender is the task that serves this one's step wire.Receive. The runner runs both.
	Sender *Task
	// Config, if set, is the version by which the task was planned, and so gives its template and scripts. Else the latest does.
	Config *config.Version

	// Limit, if set, is the time after which nobody waits for the task any more.
	Limit time.Duration

	// PrivateMounts is for a node that cannot pass its unmounts on to a pod. A task that walks then holds every disk until it ends.
	PrivateMounts bool

	// Urgent says that a workload is down until the task ends, so that it waits for no other work on its node.
	Urgent bool
	// Touched says that an earlier try reached the disk, so that a record of the task must stay however this one ends.
	Touched bool
	// About, if set, is the claim or the PV that gets events on delays and progress.
	About *corev1.ObjectReference
	// OnProgress, if set, hears how far a transfer has come, in place of events.
	OnProgress func(wire.Progress)
	// Stream is for a task that has a Request.Stream.
	Stream Stream
}

// Observes reports whether the task only reads, and returns a Report.
func (t Task) Observes() bool { return t.Volume.Path == "" }

// ReadsOnly reports whether the task changes no volume, so that it never waits for others.
func (t Task) ReadsOnly() bool { return t.Observes() || t.Action.Serves() }

// Walks reports whether the task only reads, but goes through whole volumes, which can take an hour.
func (t Task) Walks() bool {
	return t.Observes() && t.Request.Budget == 0 && (slices.Contains(t.Steps, Step{Verb: wire.Scan}) || t.measures())
}

func (t Task) measures() bool {
	if slices.Contains(t.Steps, Step{Verb: wire.ListSnapshots}) {
		return t.Request.SnapshotSearch.Measure
	}
	if slices.Contains(t.Steps, Step{Verb: wire.Verify}) {
		return t.Request.Search != nil && t.Request.Search.Measures()
	}
	return slices.ContainsFunc(t.Request.Bases, func(base wire.Base) bool { return len(base.Volumes) > 0 })
}

// Script is one of the two scripts in the config.
type Script string

// The scripts, by their keys.
const (
	Setup    Script = "setup"
	Teardown Script = "teardown"
)

// Step is a script or a built-in verb.
type Step struct {
	Script Script
	Verb   wire.Verb
	Need   Need
}

// Name is the script's or the verb's.
func (s Step) Name() string { return string(s.Script) + string(s.Verb) }

// Need says when a step runs. That depends on which of three things the task's script is:
//
//   - our script in our image, which calls our binary and so does the work of several built-in steps;
//   - our script in another image, which falls back on mkdir and rm;
//   - a script of the user's.
type Need int

const (
	// Always runs.
	Always Need = iota
	// ForOtherScripts runs in the last two cases.
	ForOtherScripts
	// SafetyCheck runs in the last two cases if our image is known, except before a step InsteadOfTeardown.
	SafetyCheck
	// InsteadOfTeardown runs in the second case if our image is known, since rm would cross mounts.
	InsteadOfTeardown
	// UnlessReplaced marks the teardown script, which is left out if a step InsteadOfTeardown runs.
	UnlessReplaced
)

// Result is what a task found, and how far it got.
type Result struct {
	// Started says that a step may have changed the disk.
	Started bool
	// Answered says that a step has failed by itself, and was not killed.
	Answered bool
	// Prepared says that the step wire.Prepare passed.
	Prepared bool
	// Recorded says that the steps of a create include one that writes the metadata file.
	Recorded bool
	// NothingFound says that a removal or a move found no directory.
	NothingFound bool
	// StaysInPlace says that a copy was retired, and could not be moved into the archive.
	StaysInPlace bool
	LimitID      string
	Report       wire.Report
	// FreeBytes is what a setup saw of its disk, or nil.
	FreeBytes *int64
	// Sent counts the bytes that a step wire.Receive got.
	Sent int64
	// Moment is that of a clone or of snapshots, and TakenAt the instant of those. Skipped is that of wire.Progress.
	wire.Moment
	TakenAt time.Time
	Skipped int64
	// Dropped is that of wire.Progress.
	Dropped string
	// Kept is what a rollback said of data that it left in place.
	Kept string
}

// Binary is the product's name, and its program's.
const Binary = "local-path-provisioner"
