//go:build linux

package instant

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/transfer"
)

// View is a tree for each of some volumes, to be read once. Those are snapshots, staged copies, or the volumes themselves.
type View struct {
	Trees []transfer.Tree
	// Moment has no Consistency if only Conclude can tell that. It then has the Cause that a change would be given.
	Moment wire.Moment
	// Dropped says what a staged copy lacks, as wire.Progress.Dropped does.
	Dropped string

	volumes []*Volume
	// spaces are those of the disks on which the view takes more and more space, as the volumes are rewritten.
	spaces   []aside.Space
	removals []func() error
}

// ErrNotStaged says that the disks could not take the copies. Nothing of them is left.
var ErrNotStaged = errors.New("the files in use could not be put aside")

// Stage copies the volumes to their own disks, at one instant if it can.
func Stage(volumes []*Volume, pauser Pauser) (*View, error) {
	view := &View{}
	err := view.stage(volumes, pauser)
	if err == nil {
		return view, nil
	}
	if errors.Is(err, aside.ErrNoSpace) || transfer.IsFull(err) || errors.Is(err, unix.EROFS) || errors.Is(err, unix.EACCES) || errors.Is(err, unix.EPERM) {
		err = fmt.Errorf("%w: %w", ErrNotStaged, err)
	}
	return nil, errors.Join(err, view.Close())
}

func (view *View) stage(volumes []*Volume, pauser Pauser) (err error) {
	var stages []*stage
	var copies []Copy
	taken := map[string]int64{}
	for _, v := range volumes {
		s, need, err := newStage(v, taken[v.Place.Base()])
		if err != nil {
			return err
		}
		taken[v.Place.Base()] += need
		stages, copies = append(stages, s), append(copies, Local{s.Mirror})
		view.spaces, view.removals = append(view.spaces, aside.SpaceOf(v.base)), append(view.removals, s.remove)
	}
	if view.Moment, err = Take(copies, pauser); err != nil {
		return err
	}
	for i, s := range stages {
		if err := volumes[i].CheckWhole(); err != nil {
			return err
		}
		view.Trees = append(view.Trees, s.Tree())
		view.Dropped = cmp.Or(view.Dropped, s.Dropped())
	}
	return nil
}

// Direct returns the view of the volumes themselves, once their times can be trusted. cause is given if they change while they are read.
func Direct(volumes []*Volume, cause string) *View {
	view := &View{volumes: volumes, Moment: wire.Moment{Cause: cause}}
	for _, v := range volumes {
		time.Sleep(v.Signs.SettlesIn(v.Size.Changed))
		view.Trees = append(view.Trees, v.Tree)
	}
	return view
}

// OfSnapshots returns the view of the trees of snapshots, which never change.
func OfSnapshots(trees []*Volume) *View {
	view := &View{Moment: wire.Moment{Consistency: wire.FromSnapshot}}
	for _, v := range trees {
		view.Trees = append(view.Trees, transfer.Tree{Dir: v.Dir, AtRest: true})
	}
	return view
}

// Conclude follows the reading of all the trees, and takes the witness of each.
func (view *View) Conclude(witnesses []*transfer.Witness) (wire.Moment, error) {
	if view.Moment.Consistency != "" {
		if view.Moment.Consistency != wire.Changed && slices.ContainsFunc(view.Trees, func(t transfer.Tree) bool { return t.Borrowed.Changed() }) {
			return spoilt("a large file that had not changed for some time, and so was not put aside, changed before it had been read; try again"), nil
		}
		return view.Moment, nil
	}
	held, err := allHold(witnesses)
	if err != nil {
		return wire.Moment{}, err
	}
	unchanged := held && !slices.ContainsFunc(witnesses, func(w *transfer.Witness) bool { return w.SettlesIn() > 0 })
	for _, v := range view.volumes {
		if err := v.CheckWhole(); err != nil {
			return wire.Moment{}, err
		}
	}
	if unchanged {
		return wire.Moment{Consistency: wire.Unchanged}, nil
	}
	return spoilt(view.Moment.Cause), nil
}

// CheckSpace fails once the view must be given up, so that what it holds does not fill a disk.
func (view *View) CheckSpace() error {
	if slices.ContainsFunc(view.spaces, func(s aside.Space) bool { return s.Spare() < 0 }) {
		return errors.New("the source's disk is filling up, so the copy was given up to free what it had put aside; free some space, and try again")
	}
	return nil
}

// Close removes what has been put aside.
func (view *View) Close() (err error) {
	for _, remove := range view.removals {
		err = errors.Join(err, remove())
	}
	view.removals = nil
	return err
}
