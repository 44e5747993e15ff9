//go:build linux

package instant

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

// Volume is the source of a copy, which may be in use.
type Volume struct {
	transfer.Tree
	PV    string
	Place volumedir.Place
	// Size is as it was when the volume was opened.
	Size fstree.Size

	// base is on the disk that gets what is put aside.
	base *fstree.Dir
	// dormant has, for each of dormantAfter, the bytes of the files that could be borrowed at that age.
	dormant [len(dormantAfter)]int64
	opened  time.Time
}

// Open tests the volume's filesystem, and measures it.
func Open(place volumedir.Place, pv string) (_ *Volume, err error) {
	v := &Volume{PV: pv, Place: place, opened: changes.Now()}
	if v.Dir, err = place.OpenOrMount(); err != nil {
		return nil, err
	}
	if v.base, err = fstree.Open(place.Base()); err != nil {
		v.Dir.Close()
		return nil, err
	}
	v.Signs = SignsOf(v.base, v.Dir)
	if v.Signs.Times {
		// This is much quicker than flushing many files one by one. If it fails, so does that.
		_ = v.SyncFilesystem()
	}
	if v.Size, err = fstree.MeasureEach(context.Background(), v.Dir, v.countDormant); err != nil {
		v.Close()
		return nil, err
	}
	return v, nil
}

// SignsOf tests a volume's filesystem in its base if it can, where the test counts against no limit.
// A volume that is a mount of its own shares no blocks with what is put aside in the base.
func SignsOf(base, volume *fstree.Dir) changes.Signs {
	if base.SameMount(volume) {
		return changes.Test(base)
	}
	signs := changes.Test(volume)
	signs.Reflinks, signs.Extents = false, false
	return signs
}

// Close may be called more than once.
func (v *Volume) Close() {
	v.Dir.Close()
	v.base.Close()
}

// CheckWhole follows a copy, and fails if the volume was removed meanwhile, or is being removed.
func (v *Volume) CheckWhole() error { return transfer.CheckSource(v.Place, v.Dir, v.Size) }

// smallestBorrowed is the size below which a file is copied in about the time that its name is.
const smallestBorrowed = 256 << 10

// dormantAfter are the ages at which a file is taken not to change during a copy. The second is for a disk that has no space for more.
var dormantAfter = [...]time.Duration{24 * time.Hour, 10 * time.Second}

func (v *Volume) isDormant(stat *unix.Stat_t, age time.Duration) bool {
	return stat.Nlink == 1 && stat.Size >= smallestBorrowed && v.opened.Sub(time.Unix(stat.Ctim.Unix())) > age
}

func (v *Volume) countDormant(stat *unix.Stat_t) {
	for i, age := range dormantAfter {
		if v.Signs.Times && v.isDormant(stat, age) {
			v.dormant[i] += stat.Blocks * fstree.StatBlockBytes
		}
	}
}

// bytesWrittenSince leaves out what it cannot measure.
func (v *Volume) bytesWrittenSince(t time.Time) (bytes int64) {
	_, _ = fstree.MeasureEach(context.Background(), v.Dir, func(stat *unix.Stat_t) {
		// A program may set the first of these times to any, and a change of mode moves the second.
		if time.Unix(stat.Mtim.Unix()).After(t) && time.Unix(stat.Ctim.Unix()).After(t) {
			bytes += stat.Blocks * fstree.StatBlockBytes
		}
	})
	return bytes
}
