//go:build linux

// Package transfer makes one directory equal to another, on the same node, over a connection or through a tar. It keeps owners,
// modes, times, extended attributes, inode flags, links, special files, holes and preallocated space.
//
// A sender walks the source in the order of names, and tells a writer what to change. Over a connection, the target is
// walked in the same order, and its checksums stream to the sender, which then sends only what differs. So neither side keeps any
// state between passes, and a pass that was cut short is resumed by making another. If the target may be short of
// space, a pruner goes before the pass and frees what the source no longer has.
//
// It works by descriptor because the source may be in use: a copy by path would follow a symlink
// that a workload puts in a directory's place, into the volumes of others.
package transfer

import (
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// Copy makes target a synced copy of source on the same node, discarding what it held.
// Files that vanish from the source meanwhile are left out. It fails early if the source's size cannot fit.
func Copy(source, target *fstree.Dir, size fstree.Size, count *Counters) error {
	if err := checkApart(source, target); err != nil {
		return err
	}
	if err := fstree.Clear(target); err != nil {
		return err
	}
	if err := checkInodes(target, size); err != nil {
		return err
	}
	w := newWriter(target)
	defer w.close()
	local := &localData{writer: w, unchecked: size.FileBytes, count: count}
	s := newSender(cursor{root: source, emit: w.apply, count: count, missing: 1})
	s.copyData = local.copy
	count.Files.Store(0)
	count.TotalFiles.Store(size.Names)
	w.adoptFlags(target.FD(), &message{flags: s.currentFlags()})
	if err := walk(source, 0, s); err != nil {
		return err
	}
	count.dropped.Store(w.lacking.String())
	return target.SyncFilesystem()
}

// Update makes a copy on the same node equal to its source again, and writes only what differs.
func Update(source, target *fstree.Dir, count *Counters) error {
	near, far := net.Pipe()
	sender, sent := NewSource(near, 0, count), make(chan error, 1)
	go func() { sent <- sender.End(sender.Pass(source, fstree.Size{})) }()
	result, err := Receive(target, far, nil)
	count.dropped.Store(result.Dropped)
	if sendErr := <-sent; sendErr != nil && !errors.Is(sendErr, ErrBroken) {
		return sendErr
	}
	return err
}

// Discard frees the space of a copy that has failed.
func Discard(source, target *fstree.Dir) error {
	if checkApart(source, target) != nil {
		return nil //nolint:nilerr // Then nothing was copied, and what the target holds is the source's.
	}
	return fstree.Clear(target)
}

// checkApart compares files rather than paths, since the source is reached through a mount of its own.
func checkApart(source, target *fstree.Dir) error {
	if within(source, target) || within(target, source) {
		return target.Fail("copy to", "", errors.New("it overlaps the source"))
	}
	return nil
}

func within(inner, outer *fstree.Dir) bool {
	wanted, err := outer.Stat()
	var last fstree.FileID
	for up := "."; err == nil; up += "/.." {
		var stat unix.Stat_t
		if stat, err = inner.Lstat(up); err != nil || fstree.IDOf(&stat) == last {
			break
		}
		last = fstree.IDOf(&stat)
		if last == fstree.IDOf(&wanted) {
			return true
		}
	}
	return false
}

// localChunkBytes is how much the kernel copies between updates of the progress.
const localChunkBytes = 32 << 20

// localData has the kernel copy the content of files, or share their blocks.
type localData struct {
	*writer
	// unchecked is the size of the data until the first file shows whether it takes any space, and then 0.
	unchecked int64
	count     *Counters
}

// copy fills the file that the writer has open.
func (l *localData) copy(from *content) error {
	need := l.unchecked
	l.unchecked = 0
	if unix.IoctlFileClone(int(l.file.Fd()), int(from.Fd())) == nil {
		l.count.Read.Add(from.size)
		return nil
	}
	if err := CheckBytes(l.root, need); err != nil {
		return err
	}
	return from.extents(localChunkBytes, func(offset, length int64) error {
		for _, file := range []*os.File{from.File, l.file} {
			if _, err := file.Seek(offset, io.SeekStart); err != nil {
				return err
			}
		}
		n, err := io.Copy(l.file, io.LimitReader(from.File, length))
		l.count.Read.Add(n)
		return err
	})
}
