// Package move describes the move of volumes to another node or disk, and keeps that description on PVs.
//
// A move outlives the controller that began it, so fields are only ever added.
package move

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

const (
	// AnnRequest is how an admin asks for a move. A tenant cannot, since it is on the PV.
	AnnRequest = volume.Prefix + "move"
	// AnnState holds the Move, on the record of its first volume. With one place to write, all its volumes switch or none does.
	AnnState = volume.Prefix + "move-state"
	// AnnFirst is on each record, and names the one that has AnnState.
	AnnFirst = volume.Prefix + "move-record"
	// AnnOptions is beside AnnState, and holds the Options that the admin has asked for since the move began.
	AnnOptions = volume.Prefix + "move-options"
	// AnnPromotes is on the record of a move that copies nothing, and holds the path of the copy that it adopts.
	AnnPromotes = volume.Prefix + "promotes"
	// AnnResult holds the Result of a PV's last move.
	AnnResult = volume.Prefix + "last-move"
	// AnnSwitched holds the ID of the move that brought the PV to its directory.
	AnnSwitched = volume.Prefix + "moved-by"
	// AnnRolledBack is beside it if that was a rollback, and names the snapshot.
	AnnRolledBack = volume.Prefix + "rolled-back-to"
	// Finalizer keeps a record until its move has ended. Deleting a record is how a move is cancelled.
	Finalizer = volume.Prefix + "move"
)

// ErrNotAllowed says how to switch moves on.
var ErrNotAllowed = errors.New("moves are switched off: set the chart value allowMove, or add deploy/move to your kustomization")

// Request is the value of AnnRequest.
type Request struct {
	// ID tells this move's Result from others. The controller makes one up if there is none.
	ID string `json:"id,omitempty"`
	// Node may be left out for another disk of the same node, and Path to have the base path with the most free space.
	Node string `json:"node,omitempty"`
	Path string `json:"path,omitempty"`
	// With maps the other PVs that move at the same time to their Path.
	With map[string]string `json:"with,omitempty"`

	// Snapshots makes it a rollback. It maps each PV to the VolumeSnapshot, in its claim's namespace, that it goes back to.
	Snapshots map[string]string `json:"snapshots,omitempty"`

	NoEvict     bool `json:"noEvict,omitempty"`
	DataIsThere bool `json:"dataIsThere,omitempty"`
	// Promote is DataIsThere for a copy that the admin has chosen, which may be older than the one that the PV names.
	// Path is then the copy's own path or its base, and may be left out if the node has only one. The other copy is kept.
	Promote bool `json:"promote,omitempty"`
	// Failover promotes the volumes' standbys as they are, and deletes the pods that are left on the old node. Node may be left out.
	// If that node turns out to be well, the controller makes an ordinary move to the standbys of it, which loses nothing.
	Failover bool `json:"failover,omitempty"`
	// PurgeSource has the old directory removed after the switch, in place of being kept for a day.
	PurgeSource bool `json:"purgeSource,omitempty"`
	// Verify has the last pass read both copies in full, and not only what has changed.
	Verify bool `json:"verify,omitempty"`
	// Bandwidth, in bytes a second, bounds the pre-copy.
	Bandwidth int64 `json:"bandwidth,omitempty"`
}

// Promotion returns the request, to go on the first PV, that points each at the copy which a node has at its path.
// Without paths, the node must have only one copy of the first.
func Promotion(node string, pvs, paths []string) Request {
	request := Request{Node: node, Promote: true, With: map[string]string{}}
	for i, where := range paths {
		if i == 0 {
			request.Path = where
		} else {
			request.With[pvs[i]] = where
		}
	}
	return request
}

// RollsBack reports whether the new directories get the data of snapshots, and not that of the volumes.
func (r Request) RollsBack() bool { return len(r.Snapshots) > 0 }

// HasLastPass reports whether anything is copied once the pods have ended.
func (r Request) HasLastPass() bool { return !r.DataIsThere && !r.RollsBack() }

// Options are the parts of a request that a move can change on its way.
type Options struct {
	NoEvict     bool  `json:"noEvict,omitempty"`
	PurgeSource bool  `json:"purgeSource,omitempty"`
	Verify      bool  `json:"verify,omitempty"`
	Bandwidth   int64 `json:"bandwidth,omitempty"`
}

// Options returns the request's.
func (r Request) Options() Options {
	return Options{NoEvict: r.NoEvict, PurgeSource: r.PurgeSource, Verify: r.Verify, Bandwidth: r.Bandwidth}
}

// SetOptions changes the request's.
func (r *Request) SetOptions(o Options) {
	r.NoEvict, r.PurgeSource, r.Verify, r.Bandwidth = o.NoEvict, o.PurgeSource, o.Verify, o.Bandwidth
}

var validID = regexp.MustCompile(`^[a-z0-9]{0,12}$`)

// ParseRequest takes JSON or YAML.
func ParseRequest(text string) (r Request, err error) {
	switch err = yaml.UnmarshalStrict([]byte(text), &r); {
	case err != nil:
	case !validID.MatchString(r.ID):
		err = errors.New("id may have at most 12 lower-case letters and digits")
	case r.RollsBack() && (r.DataIsThere || r.Promote || r.Verify || r.PurgeSource || r.Bandwidth != 0):
		err = errors.New("of the options, only noEvict goes with snapshots")
	case r.Failover && (r.RollsBack() || r.DataIsThere || r.Promote || r.Path != "" || r.Options() != Options{}):
		err = errors.New("failover goes with no other option")
	case r.Node == "" && r.Path == "" && !r.RollsBack() && !r.Failover:
		err = errors.New("it has neither node nor path")
	case r.Bandwidth < 0:
		err = errors.New("bandwidth is negative")
	case r.PurgeSource && (r.DataIsThere || r.Promote):
		err = errors.New("purgeSource goes only with a move that copies the data")
	case r.Verify && (r.DataIsThere || r.Promote):
		err = errors.New("verify goes only with a move that copies the data")
	}
	if err != nil {
		return r, fmt.Errorf(`annotation %s is not a request such as {"node": "worker-2"}: %w`, AnnRequest, err)
	}
	return r, nil
}

// Phase is how far a move has come.
type Phase string

// The phases, in their order. A failure while Stopping or in the LastPass leads back to Copying.
// Any before Switching can become Undoing.
const (
	Preparing Phase = "Preparing"
	Copying   Phase = "Copying"
	Stopping  Phase = "Stopping"
	LastPass  Phase = "LastPass"
	Promoting Phase = "Promoting"
	Switching Phase = "Switching"
	Undoing   Phase = "Undoing"
)

// Phases lists them all.
var Phases = []Phase{Preparing, Copying, Stopping, LastPass, Promoting, Switching, Undoing}

// Move is the state of some volumes that move together.
type Move struct {
	Request
	// Asked is the text of the request, which tells it from a second one.
	Asked   string    `json:"asked,omitempty"`
	Phase   Phase     `json:"phase"`
	Volumes []Volume  `json:"volumes"`
	Begun   time.Time `json:"begun,omitzero"`
	// ToStandby says that the targets are the volumes' standbys. Unless it is a failover, their helpers make the last pass.
	ToStandby bool `json:"toStandby,omitempty"`
	// Lost is, for a failover, the most time that can lie between the standbys' instant and the end of their node.
	Lost time.Duration `json:"lost,omitempty"`
	// Stopped is when the last pod was seen to have ended.
	Stopped time.Time `json:"stopped,omitzero"`
	// Fences has the UIDs of the fenced PVs behind which the last pass was made.
	Fences string `json:"fences,omitempty"`
	// Failures counts those since the last progress, and Stops the tries that have failed behind a fence.
	Failures int `json:"failures,omitempty"`
	Stops    int `json:"stops,omitempty"`
	// Message says what holds the move up or, while it is Undoing, why it ends with that Outcome.
	Message string  `json:"message,omitempty"`
	Outcome Outcome `json:"outcome,omitempty"`
	// Doubt is set while it is Undoing, if the source is not plainly the volume.
	Doubt Doubt `json:"doubt,omitempty"`
	// Unfencing says that it only undoes an unknown move, whose record has been removed by force. Each Target is then its Source.
	Unfencing bool `json:"unfencing,omitempty"`
}

// ReinstatedEpoch is the one that a source gets when the move is undone after its target may have been promoted.
func (m Move) ReinstatedEpoch(v Volume) int64 {
	if m.Unfencing {
		// An unknown target may have newer data. With the same epoch it counts as a rival, and is reported.
		return v.Source.Epoch + 1
	}
	return v.Target.Epoch + 1
}

// Doubt is a reason to keep the target of a move that is undone.
type Doubt string

const (
	// SourceLost says that the source's node or its PV is gone.
	SourceLost Doubt = "SourceLost"
	// SourceMissing says that the source's directory has failed to prove itself.
	SourceMissing Doubt = "SourceMissing"
	// DisksAhead says that the disks have seen a promotion of which the move's state does not know.
	DisksAhead Doubt = "DisksAhead"
	// MaybePromoted says that a target may have been promoted, though no PV has named it.
	MaybePromoted Doubt = "MaybePromoted"
)

// Volume is one volume's part in a move.
type Volume struct {
	Source volume.Volume `json:"source"`
	Target volume.Volume `json:"target"`
	// Used is what the source took on its disk when the move was planned.
	Used int64 `json:"used"`
	// Archived is where the copy that is to be promoted lies, if that is in the archive.
	Archived string `json:"archived,omitempty"`
	// Snapshot is what the target of a rollback is filled from.
	Snapshot *snapshot.Stored `json:"snapshot,omitempty"`
	// Chosen says how old and how consistent a copy is that the admin has chosen, or names that snapshot.
	Chosen string `json:"chosen,omitempty"`
	// IsStandby says that the target is a standby until it is promoted.
	IsStandby bool `json:"isStandby,omitempty"`
	// AsOf is the instant of a standby that is promoted as it is.
	AsOf time.Time `json:"asOf,omitzero"`
	// RetiredStandby is set if the admin has chosen another copy, and the standby may be the newest that is left. It is then kept.
	RetiredStandby *volume.Standby `json:"retiredStandby,omitempty"`
	// Outranked is the other copy, if the admin has chosen one to promote and that one is to be retired.
	Outranked *volume.Volume `json:"outranked,omitempty"`
	// Prepared says that the target directory is known to hold nothing but this move's work.
	Prepared bool `json:"prepared,omitempty"`
	// Swapping is the source's PV while the cluster may be without it.
	Swapping *corev1.PersistentVolume `json:"swapping,omitempty"`
	Progress wire.Progress            `json:"progress,omitzero"`
	// Furthest is the most bytes and files together that any pass has read.
	Furthest int64 `json:"furthest,omitempty"`
}

// Outcome is how a move ended.
type Outcome string

// The outcomes. After all but Moved, the volume is where it was.
const (
	Moved     Outcome = "Moved"
	Refused   Outcome = "Refused"
	Failed    Outcome = "Failed"
	Cancelled Outcome = "Cancelled"
)

// Result is the value of AnnResult.
type Result struct {
	ID      string  `json:"id"`
	Outcome Outcome `json:"outcome"`
	Message string  `json:"message,omitempty"`
}

// ResultOf returns the result of the PV's last move, which is empty if it has had none.
func ResultOf(pv *corev1.PersistentVolume) (result Result) {
	_ = json.Unmarshal([]byte(pv.Annotations[AnnResult]), &result)
	return result
}

// Of reads the record that has the state.
func Of(record *corev1.PersistentVolume) (m Move, err error) {
	if err = json.Unmarshal([]byte(record.Annotations[AnnState]), &m); err == nil && len(m.Volumes) == 0 {
		err = errors.New("it lists no volumes")
	}
	if err != nil {
		return m, fmt.Errorf("PV %s: annotation %s: %w", record.Name, AnnState, err)
	}
	for i, v := range m.Volumes {
		// An earlier release began the move. One that was switching has no promotion, and leaves the epoch as it is.
		if v.Target.Epoch == 0 && m.Phase != Switching {
			m.Volumes[i].Target.Epoch = v.Source.Epoch + 1
		}
	}
	return m, nil
}

// Encode is for this package's types, which always have a JSON form.
func Encode(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

// Sources returns the volumes as they were when the move was planned.
func (m Move) Sources() (sources []volume.Volume) {
	for _, v := range m.Volumes {
		sources = append(sources, v.Source)
	}
	return sources
}

// Progress sums up the volumes' present passes. Its Pass is the lowest.
func (m Move) Progress() (sum wire.Progress) {
	for i, v := range m.Volumes {
		if i == 0 || v.Progress.Pass < sum.Pass {
			sum.Pass = v.Progress.Pass
		}
		sum.Done, sum.Sent = sum.Done+v.Progress.Done, sum.Sent+v.Progress.Sent
		sum.Total += max(v.Progress.Done, cmp.Or(v.Progress.Total, v.Used))
		sum.Files, sum.TotalFiles = sum.Files+v.Progress.Files, sum.TotalFiles+max(v.Progress.Files, v.Progress.TotalFiles)
		sum.Waiting = cmp.Or(sum.Waiting, v.Progress.Waiting)
	}
	return sum
}
