//go:build linux

package snapshots

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"math"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/fstree"
)

// Measure fills in what each of a base's snapshots alone takes, and returns what they take together.
// Blocks that they share with the given volumes do not count.
func Measure(ctx context.Context, base string, found []wire.FoundSnapshot, volumes []*fstree.Dir) (total int64, err error) {
	store, err := fstree.Open(path.Join(base, wire.SnapshotStore))
	if err != nil {
		return 0, unlessMissing(err)
	}
	defer store.Close()
	m := &meter{ctx: ctx, byExtents: changes.Expect(store).Reflinks, linked: fstree.IDSet{}}
	if !m.byExtents {
		// A volume shares no file with a snapshot.
		volumes = nil
	}
	for _, dir := range volumes {
		if _, err := m.walk(dir); err != nil {
			return 0, err
		}
	}
	before := m.total()
	for i := range found {
		folder, err := store.Child(found[i].ID)
		if err == nil {
			found[i].ExclusiveBytes, err = m.walk(folder)
			folder.Close()
		}
		if unlessMissing(err) != nil {
			return 0, err
		}
	}
	return m.total() - before, nil
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// meter adds up trees that share files by hard links, or blocks by reflinks.
type meter struct {
	ctx       context.Context
	byExtents bool

	// counted is the space that has been met so far, but for shared extents, which are in shared.
	counted int64
	shared  blockSet
	linked  fstree.IDSet

	// exclusive is that of the present tree. linksLeft has, for its files with several names, how many of those it has not shown yet.
	exclusive int64
	linksLeft map[fstree.FileID]uint32
}

func (m *meter) total() int64 { return m.counted + m.shared.bytes() }

// walk returns the bytes that only this tree has.
func (m *meter) walk(root *fstree.Dir) (int64, error) {
	m.exclusive, m.linksLeft = 0, map[fstree.FileID]uint32{}
	err := fstree.Walk(root, m)
	return m.exclusive, err
}

func (m *meter) Enter(parent *fstree.Dir, name string) (*fstree.Dir, error) {
	dir, err := parent.Child(name)
	if errors.Is(err, fstree.ErrMount) {
		return nil, nil
	}
	return dir, err
}

func (m *meter) Leave(_, dir *fstree.Dir) error {
	stat, err := dir.Stat()
	m.counted += stat.Blocks * fstree.StatBlockBytes
	m.exclusive += stat.Blocks * fstree.StatBlockBytes
	return err
}

func (m *meter) Files(dir *fstree.Dir, names []string) error {
	for _, name := range names {
		if err := unlessMissing(m.file(dir, name)); err != nil {
			return err
		}
	}
	return m.ctx.Err()
}

func (m *meter) file(dir *fstree.Dir, name string) error {
	stat, err := dir.Lstat(name)
	if err != nil {
		return err
	}
	first, last := true, true
	if id := fstree.IDOf(&stat); stat.Nlink > 1 {
		m.linksLeft[id] = cmp.Or(m.linksLeft[id], uint32(stat.Nlink)) - 1
		first, last = m.linked.Add(id), m.linksLeft[id] == 0
	}
	unshared := stat.Blocks * fstree.StatBlockBytes
	if m.byExtents && stat.Mode&unix.S_IFMT == unix.S_IFREG && unshared > 0 && (first || last) {
		if unshared, err = m.extents(dir, name); err != nil {
			return err
		}
	}
	if first {
		m.counted += unshared
	}
	if last {
		m.exclusive += unshared
	}
	return nil
}

// extents notes a file's shared blocks, and returns the bytes of its others.
func (m *meter) extents(dir *fstree.Dir, name string) (unshared int64, err error) {
	// In a volume, something else may have taken the file's place.
	pinned, err := dir.OpenEntry(name, unix.O_PATH)
	if err != nil {
		return 0, err
	}
	defer unix.Close(pinned)
	var stat unix.Stat_t
	if err := unix.Fstat(pinned, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return 0, err
	}
	fd, err := unix.Open(fstree.FDPath(pinned), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, dir.Fail("open", name, err)
	}
	defer unix.Close(fd)
	for extents := changes.ExtentsOf(fd, changes.Range{Length: math.MaxInt64}, false); ; {
		extent, more, err := extents.Next()
		switch {
		case !more:
			return unshared, dir.Fail("measure", name, err)
		case extent.Shared():
			m.shared.add(extent.Blocks())
		default:
			unshared += extent.Length
		}
	}
}

// blockSet is the union of some ranges of a disk.
type blockSet struct {
	ranges []changes.Range
	// merged is how many of them were left by the last merge.
	merged int
}

func (b *blockSet) add(r changes.Range) {
	const few = 1 << 10
	if b.ranges = append(b.ranges, r); len(b.ranges) > 2*b.merged+few {
		b.merge()
	}
}

func (b *blockSet) merge() {
	slices.SortFunc(b.ranges, func(x, y changes.Range) int { return cmp.Compare(x.Offset, y.Offset) })
	merged := b.ranges[:0]
	for _, r := range b.ranges {
		if last := len(merged) - 1; last >= 0 && r.Offset <= merged[last].End() {
			merged[last].Length = max(merged[last].End(), r.End()) - merged[last].Offset
		} else {
			merged = append(merged, r)
		}
	}
	b.ranges, b.merged = merged, len(merged)
}

func (b *blockSet) bytes() (sum int64) {
	b.merge()
	for _, r := range b.ranges {
		sum += r.Length
	}
	return sum
}
