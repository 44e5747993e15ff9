package nodecmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"local-path-provisioner/internal/clone"
	"local-path-provisioner/internal/nodework"
	"local-path-provisioner/internal/tree"
	"local-path-provisioner/internal/usage"
	"local-path-provisioner/internal/volume"
)

const progressInterval = 3 * time.Second

func (s step) copy(place volume.Place) error {
	if err := s.record(place); err != nil {
		return err
	}
	if s.Metadata != nil {
		// A workload may have a finished copy by now, so a late helper does not start it over.
		if own, err := volume.Metadata(place); err != nil || !own.UnfinishedCopy {
			return err
		}
	}
	sourcePlace, err := volume.At(s.sourceRoot, s.sourceRoot+"/"+s.Source)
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

	err = s.copyWhole(sourcePlace, source, target)
	if err == nil {
		// The copy has replaced the ones that setup made.
		err = volume.MakeSubpaths(place, s.Subpaths)
	}
	if err == nil && s.Metadata != nil {
		err = volume.FinishCopy(place)
	}
	if err != nil {
		return errors.Join(err, s.discard(place, source, target))
	}
	return nil
}

func (s step) copyWhole(sourcePlace volume.Place, source, target *tree.Dir) error {
	size, err := usage.Measure(context.Background(), source)
	if err != nil {
		return err
	}
	var copied atomic.Int64
	stop := reportProgress(s.out, progressInterval, &copied, size.Bytes)
	err = clone.Copy(source, target, size, &copied)
	stop()
	if err != nil {
		return err
	}
	return clone.CheckSource(sourcePlace, source, size)
}

// discard empties a failed copy, unless another helper has finished it meanwhile.
func (s step) discard(place volume.Place, source, target *tree.Dir) error {
	if own, _ := volume.Metadata(place); s.Metadata != nil && !own.UnfinishedCopy {
		return nil
	}
	return clone.Discard(source, target)
}

// reportProgress prints a line at once and then at every interval, until stop is called.
func reportProgress(out io.Writer, interval time.Duration, copied *atomic.Int64, total int64) (stop func()) {
	stopped := make(chan struct{})
	var printer sync.WaitGroup
	printer.Go(func() {
		for {
			// Holes and files that grow can take the count past the total.
			done, all := uint64(min(copied.Load(), total)), uint64(total)
			_, _ = fmt.Fprintf(out, "%scopied %s of %s\n", nodework.ProgressPrefix, humanize.IBytes(done), humanize.IBytes(all))
			select {
			case <-stopped:
				return
			case <-time.After(interval):
			}
		}
	})
	return func() {
		close(stopped)
		printer.Wait()
	}
}
