package node

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/instant"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

const progressInterval = 3 * time.Second

func (s step) sourcePlace() (volumedir.Place, error) {
	return volumedir.At(s.sourceRoot, s.sourceRoot+"/"+s.Source)
}

func (s step) holdSource() (release func(), err error) {
	place, err := s.sourcePlace()
	if err != nil {
		return nil, err
	}
	return holdSnapshot(place)
}

func (s step) openSource() (volumedir.Place, *fstree.Dir, error) {
	place, err := s.sourcePlace()
	if err != nil {
		return place, nil, err
	}
	if err := prove(place, s.SourceProof); err != nil {
		return place, nil, fmt.Errorf("source of the copy: %w", err)
	}
	dir, err := place.OpenOrMount()
	if err != nil {
		return place, nil, fmt.Errorf("source of the copy: %w", err)
	}
	return place, dir, nil
}

func (s step) copy(place volumedir.Place) error {
	if s.Move != "" {
		// The target of a rollback becomes the volume, which an earlier helper must not go on writing to.
		locked, err := lockTarget(place)
		if err != nil {
			return err
		}
		defer locked.Close()
	}
	if err := s.admitCopy(place); err != nil {
		return err
	}
	own, err := volumedir.Metadata(place)
	recorded := !errors.Is(err, fs.ErrNotExist)
	if recorded && !own.UnfinishedCopy {
		// A workload may have a finished copy by now, so a late helper does not start it over.
		s.result.Copied = wire.Copied{Moment: wire.Moment{Consistency: own.Copy}}
		return err
	}
	release, err := s.holdSource()
	if err != nil {
		return err
	}
	defer release()
	sourcePlace, source, err := s.openSource()
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := place.Open()
	if err != nil {
		return err
	}
	defer target.Close()
	result := wire.Progress{Moment: wire.Moment{Consistency: wire.FromSnapshot}}
	if s.snapshotsInPlace(place) {
		err = replaceBySnapshot(place, source, target)
	} else {
		result, err = s.copyWhole(place, sourcePlace, target)
	}
	if err == nil {
		err = s.completeCopy(place, result)
	}
	// Another helper may have finished the copy meanwhile.
	if own, _ := volumedir.Metadata(place); err != nil && (!recorded || own.UnfinishedCopy) {
		err = errors.Join(err, transfer.Discard(source, target))
	}
	return err
}

// admitCopy comes before a clone is made, or the target of a rollback is filled. That has been given its metadata file before.
func (s step) admitCopy(place volumedir.Place) error {
	if s.Move != "" {
		return volumedir.CheckIncoming(place, s.Move)
	}
	return s.record(place, false)
}

func (s step) completeCopy(place volumedir.Place, result wire.Progress) error {
	// The copy has replaced the ones that setup made.
	if err := volumedir.MakeSubpaths(place, s.Subpaths); err != nil {
		return err
	}
	s.result.Copied = result.Copied()
	if s.Snapshot && s.Limited {
		// The step Relimit finishes it.
		return volumedir.Update(place, func(m *wire.Metadata) { m.Copy = result.Consistency })
	}
	return finishCopy(place, result.Consistency)
}

func finishCopy(place volumedir.Place, consistency wire.Consistency) error {
	return volumedir.Update(place, func(m *wire.Metadata) { m.UnfinishedCopy, m.Copy = false, cmp.Or(consistency, m.Copy) })
}

func (s step) copyWhole(place, sourcePlace volumedir.Place, target *fstree.Dir) (result wire.Progress, err error) {
	var copied transfer.Counters
	var total atomic.Int64
	defer every(progressInterval, func() {
		volumedir.MarkCopying(place)
		// Holes and files that grow can take the count past the total.
		done := wire.Progress{Done: min(copied.Read.Load(), total.Load()), Total: total.Load(), Files: copied.Files.Load(), TotalFiles: copied.TotalFiles.Load()}
		s.say("%s%s", wire.ProgressPrefix, done.Describe(humanize.IBytes))
	})()
	source, err := s.openToRead(sourcePlace, s.Owner)
	if err != nil {
		return result, err
	}
	defer source.Close()
	total.Store(source.Size.Bytes)
	if view := s.snapshotOf(source); view != nil {
		defer s.closeView(view)
		result.Moment, err = view.Moment, copyOnce(view, target, source.Size, &copied)
	} else {
		result.Moment, err = s.copyInUse(source, place, target, &copied)
	}
	if err != nil {
		return result, err
	}
	result.Dropped = copied.Dropped()
	return result, target.SyncFilesystem()
}

func copyOnce(view *instant.View, target *fstree.Dir, size fstree.Size, copied *transfer.Counters) error {
	mirror, err := transfer.NewMirror(view.Trees[0], target, size, nil, copied)
	if err != nil {
		return err
	}
	mirror.Allow = func(int64) error { return view.CheckSpace() }
	_, err = mirror.Pass()
	return err
}

func (s step) copyInUse(source *instant.Volume, place volumedir.Place, target *fstree.Dir, copied *transfer.Counters) (wire.Moment, error) {
	// In the base, the manifest counts against no limit of the volume's.
	base, err := fstree.Open(place.Base())
	if err != nil {
		return wire.Moment{}, err
	}
	defer base.Close()
	manifest := transfer.NewManifest(base, nil)
	defer manifest.Forget()
	mirror, err := transfer.NewMirror(source.Tree, target, source.Size, manifest, copied)
	if err != nil {
		return wire.Moment{}, err
	}
	moment, err := instant.Take([]instant.Copy{instant.Local{Mirror: mirror}}, s.pauser())
	if err != nil {
		return moment, err
	}
	return moment, source.CheckWhole()
}

// every calls do at once and then at every interval, until stop is called.
func every(interval time.Duration, do func()) (stop func()) {
	stopped := make(chan struct{})
	var ticker sync.WaitGroup
	ticker.Go(func() {
		for {
			do()
			select {
			case <-stopped:
				return
			case <-time.After(interval):
			}
		}
	})
	return func() {
		close(stopped)
		ticker.Wait()
	}
}
