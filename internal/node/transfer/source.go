//go:build linux

package transfer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/volumedir"
)

const (
	// A source that has lost files is counted again this often, and at most this many times, until it loses no more.
	recountEvery = time.Second
	recounts     = 30
	// fewFiles can come and go in any volume that is in use.
	fewFiles = 16
)

var errSourceRemoved = errors.New("the source was removed during the copy")

// Pass reads a whole directory, which has about that size.
type Pass func(*fstree.Dir, fstree.Size) error

// Once makes one pass over a directory that does not change.
func Once(dir *fstree.Dir, pass Pass) error {
	size, err := fstree.Measure(context.Background(), dir)
	if err != nil {
		return err
	}
	return pass(dir, size)
}

// clockTick is longer than a step of the clock from which files get their times.
const clockTick = 20 * time.Millisecond

// UntilUnchanged makes passes over a volume that may be in use, until nothing changed during one or it has made so many.
func UntilUnchanged(place volumedir.Place, dir *fstree.Dir, passes int, pass Pass) (wire.Consistency, error) {
	first, err := fstree.Measure(context.Background(), dir)
	for before := first; err == nil; passes-- {
		// From here on, any write gives its file another change time. One through mmap does so only if its page is clean.
		time.Sleep(clockTick)
		synced := dir.SyncFilesystem() == nil
		if err := pass(dir, before); err != nil {
			return "", err
		}
		var after fstree.Size
		if after, err = fstree.Measure(context.Background(), dir); err != nil {
			break
		}
		if synced && after.Stamp == before.Stamp && after.Inodes == before.Inodes {
			return wire.Unchanged, CheckStillThere(place, dir)
		}
		before = after
		err = CheckSource(place, dir, first)
		if passes == 1 {
			break
		}
	}
	return wire.Changed, err
}

// CheckSource tells a source that was in use during its copy from one that was removed, or is being removed.
// source is the directory that was opened at the place, and before is what it held then.
func CheckSource(place volumedir.Place, source *fstree.Dir, before fstree.Size) error {
	last := before
	for range recounts {
		now, err := fstree.Measure(context.Background(), source)
		if err != nil {
			return err
		}
		if err := CheckStillThere(place, source); err != nil {
			return err
		}
		if now.Inodes < before.Inodes/2-fewFiles {
			return fmt.Errorf("the source lost %d of its %d files during the copy", before.Inodes-now.Inodes, before.Inodes)
		}
		if now.Inodes >= last.Inodes {
			return nil
		}
		last = now
		time.Sleep(recountEvery)
	}
	return errors.New("the source keeps losing files, as if it were being removed")
}

// CheckStillThere fails unless source is still the directory at the place.
func CheckStillThere(place volumedir.Place, source *fstree.Dir) error {
	now, err := place.OpenOrMount()
	if err == nil {
		defer now.Close()
	}
	if errors.Is(err, fs.ErrNotExist) || err == nil && !now.Same(source) {
		return errSourceRemoved
	}
	return err
}
