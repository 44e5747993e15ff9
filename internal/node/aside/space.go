//go:build linux

package aside

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

// The share of a disk that stays free, in percent. By default a kubelet evicts pods when its own disk has less than the second.
const (
	reservedPercent = 5
	kubeletPercent  = 15
)

// ErrNoSpace says that the disk has too little to spare.
var ErrNoSpace = errors.New("the disk has too little free space")

// Space is what may be put aside on one disk.
type Space struct {
	dir     *fstree.Dir
	percent uint64
	// lent is the part of the reserve that may be used all the same.
	lent int64
}

// SpaceOf returns that of a directory's disk, for as long as the directory is open.
func SpaceOf(dir *fstree.Dir) Space {
	if onKubeletsDisk(dir) {
		return Space{dir: dir, percent: kubeletPercent}
	}
	return Space{dir: dir, percent: reservedPercent}
}

// OrHalfOfTheRest returns, for a disk that has less than its reserve already, a space whose reserve is half of what is free now.
func (s Space) OrHalfOfTheRest() Space {
	if spare := s.Spare(); spare < 0 {
		s.lent = Space{dir: s.dir}.Spare()/2 - spare
	}
	return s
}

// onKubeletsDisk goes by the file for a container's termination message, which the kubelet keeps in its own directory.
func onKubeletsDisk(dir *fstree.Dir) bool {
	message, err := os.Open(wire.MessageFile)
	if err != nil {
		return false
	}
	defer message.Close()
	// Devices would not do, since each btrfs subvolume has its own.
	var ours, theirs unix.Statfs_t
	return unix.Fstatfs(dir.FD(), &ours) == nil && unix.Fstatfs(int(message.Fd()), &theirs) == nil && ours.Type == theirs.Type && ours.Blocks == theirs.Blocks
}

// Spare returns the bytes that are free beyond the reserve. It is negative once the reserve of bytes or of inodes has been touched.
func (s Space) Spare() int64 {
	var disk unix.Statfs_t
	if unix.Fstatfs(s.dir.FD(), &disk) != nil {
		return -1
	}
	if disk.Ffree < disk.Files/100*reservedPercent {
		return -1
	}
	return s.lent + (int64(disk.Bavail)-int64(disk.Blocks/100*s.percent))*int64(disk.Frsize) //nolint:unconvert // It is narrower on some architectures.
}

// Check fails with ErrNoSpace unless so many more bytes can be put aside.
func (s Space) Check(bytes int64) error {
	switch spare := s.Spare(); {
	case bytes <= spare:
		return nil
	case bytes == 0:
		return fmt.Errorf("%w: it has less than the %d%% that stay free", ErrNoSpace, s.percent)
	default:
		return fmt.Errorf("%w: %s more would have to be put aside, and %s are free beyond the %d%% that stay free",
			ErrNoSpace, humanize.IBytes(uint64(bytes)), humanize.IBytes(uint64(max(0, spare))), s.percent)
	}
}

// Bytes returns what the folders of a base take, as far as that can be seen. Blocks that they share with a volume count too.
func Bytes(ctx context.Context, base string) int64 {
	dir, err := openParent(base)
	if err != nil {
		return 0
	}
	defer dir.Close()
	size, _ := fstree.Measure(ctx, dir)
	return size.Bytes
}

// Limit returns a writer that fails with ErrNoSpace rather than use the reserve.
func (s Space) Limit(to io.Writer) io.Writer { return limited{s, to} }

type limited struct {
	Space
	to io.Writer
}

func (l limited) Write(data []byte) (int, error) {
	if err := l.Check(int64(len(data))); err != nil {
		return 0, err
	}
	return l.to.Write(data)
}
