package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// Stored says where a snapshot is, or is to be. Contents and moves carry it as JSON, so fields are only ever added.
type Stored struct {
	ID     string      `json:"id"`
	Node   volume.Node `json:"node,omitzero"`
	Shared bool        `json:"shared,omitempty"`
	Base   string      `json:"base"`

	// PV and Claim are those of the volume. A pre-provisioned content lacks them until its node has been asked.
	PV    string       `json:"pv,omitempty"`
	Claim volume.Claim `json:"claim,omitzero"`
	// Subvolume says that it may be a btrfs subvolume.
	Subvolume bool `json:"subvolume,omitempty"`
	// TakenBy is the subject of the task that takes it.
	TakenBy string `json:"takenBy,omitempty"`
}

// Beside returns the place of a volume's snapshot.
func Beside(v volume.Volume, id string) Stored {
	s := Stored{ID: id, Node: v.Node, Shared: v.Shared, Base: v.Root(), PV: v.PV, Claim: v.Claim, Subvolume: v.IsSubvolume()}
	if s.Shared {
		s.Node = volume.Node{}
	}
	return s
}

// Tree returns the directory that has the snapshot's files. The ID stands for its PV.
func (s Stored) Tree() volume.Volume {
	tree := volume.Volume{PV: s.ID, Node: s.Node, Shared: s.Shared, Base: s.Base, Path: path.Join(wire.SnapshotFolder(s.Base, s.ID), wire.SnapshotTree)}
	tree.Subvolume = s.Subvolume
	return tree
}

// Where names the folder for people.
func (s Stored) Where() string {
	return volume.Volume{Node: s.Node, Shared: s.Shared, Path: wire.SnapshotFolder(s.Base, s.ID)}.Where()
}

// Handle returns NODE:FOLDER, or only the folder on a shared filesystem.
func (s Stored) Handle() string {
	if s.Shared {
		return wire.SnapshotFolder(s.Base, s.ID)
	}
	return s.Node.Name + ":" + wire.SnapshotFolder(s.Base, s.ID)
}

// ParseHandle reads what Handle returns.
func ParseHandle(handle string) (Stored, error) {
	node, folder := "", handle
	if !path.IsAbs(handle) {
		node, folder, _ = strings.Cut(handle, ":")
	}
	s := Stored{ID: path.Base(folder), Node: volume.Node{Name: node}, Shared: path.IsAbs(handle), Base: path.Dir(path.Dir(folder))}
	if !path.IsAbs(s.Base) || s.Base == "/" || s.Handle() != handle || node == "" && !s.Shared {
		return Stored{}, fmt.Errorf("the snapshotHandle %.300q is not NODE:BASE/%s/ID, as `kubectl local-path snapshots -o wide` prints it", handle, wire.SnapshotStore)
	}
	return s, nil
}

// ErrNotPlaced says that no helper has been started for a content.
var ErrNotPlaced = errors.New("the snapshot has not been taken yet")

// StoredOf returns the place of a content's snapshot. A handle outranks the annotation, which may have been copied from another content.
func StoredOf(content *snapshotv1.VolumeSnapshotContent) (Stored, error) {
	var noted Stored
	readable := json.Unmarshal([]byte(content.Annotations[AnnStored]), &noted) == nil
	switch handle := HandleOf(content); {
	case handle != "" && (!readable || noted.Handle() != handle):
		return ParseHandle(handle)
	case !readable:
		return Stored{}, ErrNotPlaced
	}
	_, err := ParseHandle(noted.Handle())
	return noted, err
}

// Encode returns the value of AnnStored.
func (s Stored) Encode() string {
	text, _ := json.Marshal(s) // It has only plain fields.
	return string(text)
}

// FoundIn returns the snapshot that the report of task.LocateSnapshot lists, if that can be used.
func FoundIn(report wire.Report, at Stored) (wire.FoundSnapshot, error) {
	for _, base := range report.Bases {
		switch {
		case base.Error != "":
			return wire.FoundSnapshot{}, fmt.Errorf("cannot look at %s: %q", at.Where(), base.Error)
		case len(base.Snapshots) > 0 && base.Snapshots[0].Damage != "":
			return wire.FoundSnapshot{}, fmt.Errorf("the snapshot at %s cannot be used: %q", at.Where(), base.Snapshots[0].Damage)
		case len(base.Snapshots) > 0:
			return base.Snapshots[0], nil
		}
	}
	return wire.FoundSnapshot{}, fmt.Errorf("there is no snapshot at %s; it has been deleted, or its disk is not mounted", at.Where())
}
