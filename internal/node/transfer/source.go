//go:build linux

package transfer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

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
