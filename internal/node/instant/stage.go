//go:build linux

package instant

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

const (
	// stagedWholeUpTo is the size up to which a volume is copied whole. Of a larger one, the dormant files are only borrowed.
	stagedWholeUpTo = 4 << 30
	// bytesPerName is about what a file takes whose blocks are shared or borrowed.
	bytesPerName = 1 << 10
)

// stage is a copy of a volume on its own disk, for a reader that can go over it only once, or only slowly.
type stage struct {
	*transfer.Mirror
	folder   *aside.Folder
	tree     *fstree.Dir
	manifest *transfer.Manifest
}

// newStage fails with aside.ErrNoSpace if the copy cannot fit beside what others are about to take. It returns the bytes that it will take itself.
func newStage(v *Volume, taken int64) (_ *stage, need int64, err error) {
	need, borrow, err := v.planStage(aside.SpaceOf(v.base), taken)
	if err != nil {
		return nil, 0, err
	}
	s, err := emptyStage(v)
	if err != nil {
		return nil, 0, err
	}
	s.Borrow = borrow
	return s, need, nil
}

func emptyStage(v *Volume) (_ *stage, err error) {
	space := aside.SpaceOf(v.base)
	s := &stage{manifest: transfer.NewManifest(v.base, space.Limit)}
	if s.folder, err = aside.New(v.Place.Base(), v.PV); err != nil {
		return nil, err
	}
	// The copy gets the volume's owner and mode, so it lies in a folder that only root can enter.
	if s.tree, err = volumedir.MakeChild(s.folder.Dir, wire.SnapshotTree); err != nil {
		return nil, errors.Join(err, s.folder.Remove())
	}
	if s.Mirror, err = transfer.NewMirror(v.Tree, s.tree, fstree.Size{Inodes: v.Size.Inodes}, s.manifest, new(transfer.Counters)); err != nil {
		return nil, errors.Join(err, s.remove())
	}
	s.Allow = space.Check
	return s, nil
}

// planStage borrows as little as it must, since a borrowed file that changes before it has been read spoils the copy.
func (v *Volume) planStage(space aside.Space, taken int64) (need int64, borrow func(*unix.Stat_t) bool, err error) {
	names := v.Size.Names * bytesPerName
	if v.Signs.Reflinks {
		return names, nil, space.Check(taken + names)
	}
	// A tenth more leaves the workload some space to grow in.
	needing := func(bytes int64) int64 { return names + bytes + bytes/10 }
	need = needing(v.Size.Bytes)
	if v.Size.Bytes <= stagedWholeUpTo && space.Check(taken+need) == nil {
		return need, nil, nil
	}
	for i, age := range dormantAfter {
		need = needing(v.Size.Bytes - v.dormant[i])
		if err = space.Check(taken + need); err == nil {
			return need, func(stat *unix.Stat_t) bool { return v.isDormant(stat, age) }, nil
		}
	}
	return 0, nil, err
}

// close leaves the folder.
func (s *stage) close() {
	s.manifest.Forget()
	s.tree.Close()
}

func (s *stage) remove() error {
	s.close()
	if err := s.folder.Remove(); err != nil {
		return fmt.Errorf("a staged copy stays: %w", err)
	}
	return nil
}
