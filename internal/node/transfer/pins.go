//go:build linux

package transfer

import (
	"errors"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// smallestPinned is the size below which reading a file is quicker than pinning it.
const smallestPinned = 1 << 20

// Pins are reflinked copies of a source's large files, each as the last pass sent it. Wherever a file still has its pin's blocks,
// it has not changed. A pin takes space only as its file is rewritten, and so at most that file's.
type Pins struct {
	folder *fstree.Dir
	// spare is what more pins may come to take.
	spare int64
}

// NewPins keeps them in a folder on the source's filesystem. Even if every pinned file is rewritten, new ones take at most spare bytes.
func NewPins(folder *fstree.Dir, spare int64) *Pins { return &Pins{folder: folder, spare: spare} }

// Drop removes all pins, so that the next pass reads each file that has changed.
func (p *Pins) Drop() error {
	names, err := p.folder.Sorted()
	if err != nil {
		return err
	}
	for name := range names {
		if strings.HasPrefix(name, pinPrefix) {
			err = errors.Join(err, p.folder.Unlink(name))
		}
	}
	return err
}

const pinPrefix = "pin-"

// pinID names a pin. It is 0 for none.
type pinID uint64

func (id pinID) name() string { return pinPrefix + strconv.FormatUint(uint64(id), 16) }

// take opens a pin and removes its name, so that it goes when it is closed. It returns nil if there is none.
func (p *Pins) take(id pinID) *os.File {
	if p == nil || id == 0 {
		return nil
	}
	fd, err := p.folder.OpenEntry(id.name(), unix.O_RDONLY)
	if err != nil {
		return nil
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) == nil && p.folder.Unlink(id.name()) == nil {
		p.spare += stat.Blocks * statBlockBytes
	}
	return os.NewFile(uintptr(fd), "its pin")
}

// add pins a file as it is now. It returns nil if that is not worth it, or cannot be done: the next pass then reads the file.
func (p *Pins) add(from *content, allocated int64) (*content, pinID) {
	if p == nil || allocated < smallestPinned || allocated > p.spare {
		return nil, 0
	}
	id := pinID(rand.Uint64() | 1)
	fd, err := unix.Openat(p.folder.FD(), id.name(), unix.O_CREAT|unix.O_EXCL|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, 0
	}
	// btrfs shares blocks only between files that agree on this.
	applyFlags(fd, readFlags(int(from.Fd()))&flagNoCOW, flagNoCOW)
	if unix.IoctlFileClone(fd, int(from.Fd())) != nil {
		_, _ = unix.Close(fd), p.folder.Unlink(id.name()) // What stays goes with the folder.
		return nil, 0
	}
	p.spare -= allocated
	return &content{File: os.NewFile(uintptr(fd), "its pin"), size: from.size, onHoleRead: from.onHoleRead}, id
}
