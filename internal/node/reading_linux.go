package node

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/instant"
	"local-path-provisioner/internal/node/volumedir"
)

// This file chooses how a volume that may be in use is read.

// watchSpaceEvery is short enough that a workload cannot use up a disk's reserve in between.
const watchSpaceEvery = 250 * time.Millisecond

func (s step) pauser() instant.Pauser { return instant.PauserOn(s.freezer(), s.Pause) }

// openToRead first frees what killed helpers have left on the disk.
func (s step) openToRead(place volumedir.Place, pv string) (*instant.Volume, error) {
	s.sweep(place.Base())
	return instant.Open(place, pv)
}

// sweep leaves what it cannot remove to the next.
func (s step) sweep(base string) {
	if err := aside.Sweep(base); err != nil {
		s.say("what an earlier copy has put aside stays: %v", err)
	}
}

// snapshotOf returns nil unless the volumes are the trees of snapshots, or are subvolumes of which snapshots can be made.
func (s step) snapshotOf(volumes ...*instant.Volume) *instant.View {
	if areSnapshots(volumes) {
		return instant.OfSnapshots(volumes)
	}
	if !s.Snapshot {
		return nil
	}
	view, err := instant.Snapshot(volumes, s.pauser())
	if err != nil {
		// A disk that is full or has gone read-only is the one whose data is most wanted elsewhere.
		s.say("reading without a snapshot: %v", err)
	}
	return view
}

// viewOf is for a reader that goes over each volume only once.
func (s step) viewOf(volumes []*instant.Volume) (*instant.View, error) {
	if view := s.snapshotOf(volumes...); view != nil {
		return view, nil
	}
	pauser := s.pauser()
	// Reflinks cost so little that they are worth it for a workload that may come to rest by itself.
	cheap := !slices.ContainsFunc(volumes, func(v *instant.Volume) bool { return !v.Signs.Reflinks })
	if worthStaging := pauser.Possible() || cheap && len(pauser.Pods) > 0; !worthStaging {
		return instant.Direct(volumes, pauser.WhyImpossible()), nil
	}
	view, err := instant.Stage(volumes, pauser)
	if errors.Is(err, instant.ErrNotStaged) {
		return instant.Direct(volumes, fmt.Sprintf("%.600v; free some space on the disk, or stop the workload first", err)), nil
	}
	return view, err
}

// readView closes the view once read has ended. If the view comes to fill a disk before that, it closes the connection, which ends read.
func (s step) readView(view *instant.View, conn io.Closer, read func() error) error {
	var short error
	stop := every(watchSpaceEvery, func() {
		if short != nil {
			return
		}
		if short = view.CheckSpace(); short != nil {
			_ = conn.Close() // The reader's failure is not the one that counts.
		}
	})
	err := read()
	stop()
	s.closeView(view)
	if short != nil {
		return short
	}
	return err
}

// closeView leaves what it cannot remove to the next sweep, since the copy is good all the same.
func (s step) closeView(view *instant.View) {
	if err := view.Close(); err != nil {
		s.say("what was put aside stays: %v", err)
	}
}
