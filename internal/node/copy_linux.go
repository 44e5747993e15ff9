package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

const progressInterval = 3 * time.Second

func (s step) copy(place volumedir.Place) error {
	if err := s.record(place, false); err != nil {
		return err
	}
	own, err := volumedir.Metadata(place)
	recorded := !errors.Is(err, fs.ErrNotExist)
	if recorded && !own.UnfinishedCopy {
		// A workload may have a finished copy by now, so a late helper does not start it over.
		return err
	}
	sourcePlace, err := volumedir.At(s.sourceRoot, s.sourceRoot+"/"+s.Source)
	if err != nil {
		return err
	}
	source, err := sourcePlace.OpenOrMount()
	if err != nil {
		return fmt.Errorf("source of the copy: %w", err)
	}
	defer source.Close()
	target, err := place.Open()
	if err != nil {
		return err
	}
	defer target.Close()

	err = s.copyWhole(place, sourcePlace, source, target)
	if err == nil {
		err = s.finishCopy(place, recorded)
	}
	// Another helper may have finished the copy meanwhile.
	if own, _ := volumedir.Metadata(place); err != nil && (!recorded || own.UnfinishedCopy) {
		err = errors.Join(err, transfer.Discard(source, target))
	}
	return err
}

func (s step) finishCopy(place volumedir.Place, recorded bool) error {
	// The copy has replaced the ones that setup made.
	if err := volumedir.MakeSubpaths(place, s.Subpaths); err != nil || !recorded {
		return err
	}
	return volumedir.SetUnfinished(place, false)
}

func (s step) copyWhole(place, sourcePlace volumedir.Place, source, target *fstree.Dir) error {
	size, err := fstree.Measure(context.Background(), source)
	if err != nil {
		return err
	}
	var copied transfer.Counters
	stop := every(progressInterval, func() {
		volumedir.MarkCopying(place)
		// Holes and files that grow can take the count past the total.
		done := min(copied.Read.Load(), size.Bytes)
		_, _ = fmt.Fprintf(s.out, "%scopied %s of %s\n", wire.ProgressPrefix, humanize.IBytes(uint64(done)), humanize.IBytes(uint64(size.Bytes)))
	})
	err = transfer.Copy(source, target, size, &copied)
	stop()
	if err != nil {
		return err
	}
	return transfer.CheckSource(sourcePlace, source, size)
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
