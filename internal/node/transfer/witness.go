//go:build linux

package transfer

import (
	"context"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/fstree"
)

// Tree is a directory to be read, and what is known of how it changes.
type Tree struct {
	*fstree.Dir
	Signs changes.Signs
	// AtRest says that nothing writes to it, so that no file is flushed, and no witness is asked.
	AtRest bool
	// Borrowed is set for a copy that has left some files in its source.
	Borrowed *Borrowed
	// Written is set for a mirror's copy, if that knows what has changed in it since the manifest of this pass's sender was made.
	Written *Written
}

// Witness has seen one pass over a tree, and can tell afterwards whether the tree is still as that pass found it.
type Witness struct {
	tree  Tree
	clock changes.Clock
	// stamp is that of the tree as each name was noted. content is a digest of what was read, where times show nothing.
	stamp   fstree.Stamp
	content uint64
	// newest is the latest change that was noted, and unsettled says that one was too fresh to be trusted.
	newest    time.Time
	unsettled bool
	// now is a time that the clock has shown.
	now time.Time
	// bytes is about what the noted names take in a copy.
	bytes int64
}

func newWitness(tree Tree) (*Witness, error) {
	w := &Witness{tree: tree, clock: changes.ReadClock(), now: changes.Now()}
	return w, w.noteDirectory(tree.Dir)
}

// note comes before anything is read of a file. It reports whether any later write will give the file another stamp.
func (w *Witness) note(stat *unix.Stat_t) (settled bool) {
	w.stamp += fstree.StampOf(stat)
	w.bytes += min(stat.Blocks*statBlockBytes, stat.Size+-stat.Size&(diskBlockBytes-1)) / max(1, linksOf(stat))
	changed := time.Unix(stat.Ctim.Unix())
	if w.now.Sub(changed) <= w.tree.Signs.Settles {
		w.now = changes.Now()
	}
	age := w.now.Sub(changed)
	// A time in the future is from before the clock was set back.
	if age >= 0 && changed.After(w.newest) {
		w.newest = changed
	}
	if age.Abs() <= w.tree.Signs.Settles {
		w.unsettled = true
		return false
	}
	return w.tree.Signs.Times
}

// linksOf returns how many names share a file's blocks.
func linksOf(stat *unix.Stat_t) int64 {
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return 1
	}
	return int64(stat.Nlink)
}

// Bytes returns about what a copy of the tree takes, as the pass has found it.
func (w *Witness) Bytes() int64 { return w.bytes }

func (w *Witness) noteDirectory(dir *fstree.Dir) error {
	stat, err := dir.Stat()
	w.note(&stat)
	return err
}

// watch comes between noting a file and reading it.
func (w *Witness) watch(from *content, inode uint64) error {
	switch {
	case w.tree.AtRest:
		return nil
	case w.tree.Signs.Times:
		return changes.Flush(from.File)
	}
	from.onRead = func(offset int64, data []byte) { w.content += digest(inode, offset, data) }
	return nil
}

// digest gives the same sum however a file is cut into reads, and whether its zeros are read or passed over as holes.
func digest(inode uint64, offset int64, data []byte) (sum uint64) {
	for len(data) > 0 {
		n := min(int64(len(data)), diskBlockBytes-offset%diskBlockBytes)
		if !isZero(data[:n]) {
			sum += xxh3.HashSeed(data[:n], inode<<40^uint64(offset))
		}
		offset, data = offset+n, data[n:]
	}
	return sum
}

// Holds reports whether nothing has changed since the pass came to it. Where times show nothing, that takes reading everything again.
// It proves the pass to be of one instant only if SettlesIn is 0, or nothing has ChangedAfter a time at which the writers were stopped.
func (w *Witness) Holds() (bool, error) {
	size, err := fstree.Measure(context.Background(), w.tree.Dir)
	switch {
	case err != nil || size.Stamp != w.stamp:
		return false, err
	case w.tree.Signs.Times:
		return !w.clock.Stepped(), nil
	}
	again, err := Observe(w.tree)
	return err == nil && again.content == w.content, err
}

// SettlesIn is 0 if every file's time was old enough to be trusted. Otherwise it is how long the next pass must wait for that.
func (w *Witness) SettlesIn() time.Duration {
	if !w.unsettled || !w.tree.Signs.Times {
		return 0
	}
	return max(time.Nanosecond, w.tree.Signs.SettlesIn(w.newest))
}

// ChangedAfter reports whether the pass came to a file that was changed after that time.
func (w *Witness) ChangedAfter(t time.Time) bool { return w.newest.After(t) }

// observer visits a tree only for its witness.
type observer struct {
	*Witness
	linked hardLinks
	buffer []byte
}

// Observe is a pass that copies nothing. Where times show changes it opens no file, and its caller must have them flushed afterwards.
func Observe(tree Tree) (*Witness, error) {
	witness, err := newWitness(tree)
	if err != nil {
		return nil, err
	}
	return witness, walk(tree.Dir, 0, &observer{Witness: witness, buffer: make([]byte, chunkBytes)})
}

func (o *observer) enter(dir *fstree.Dir) error { return o.noteDirectory(dir) }

func (*observer) leave(*fstree.Dir) error { return nil }

func (o *observer) file(e *entry) error {
	o.note(&e.stat)
	if o.tree.Signs.Times || e.kind() != unix.S_IFREG || e.stat.Size == 0 {
		return nil
	}
	if _, again := o.linked.earlierName(o.tree.Dir, e); again {
		return nil
	}
	from, err := e.open(0)
	if err != nil {
		return err
	}
	defer from.Close()
	if err := o.watch(from, e.stat.Ino); err != nil {
		return err
	}
	return from.readThrough(o.buffer)
}
