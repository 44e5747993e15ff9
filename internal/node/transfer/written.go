//go:build linux

package transfer

import (
	"cmp"
	"math"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/changes"
)

// mostWritten bounds the memory of a Written to a few MiB.
const mostWritten = 100_000

// Written lists where a Mirror has changed the content of its copy's files, so that a pass over that copy reads nothing else.
// The zero value lists no change, and a nil one knows nothing.
type Written struct {
	byInode map[uint64][]changes.Range
	ranges  int
	// lost says that a change is not listed.
	lost bool
}

// everything is the whole of a file, however long.
var everything = onwardsOf(0)

func onwardsOf(offset int64) changes.Range {
	return changes.Range{Offset: offset, Length: math.MaxInt64 - offset}
}

// add takes a file that is nil if the change has failed.
func (w *Written) add(file *os.File, ranges ...changes.Range) {
	if w == nil || w.lost || file == nil {
		return
	}
	var stat unix.Stat_t
	if unix.Fstat(int(file.Fd()), &stat) != nil {
		*w = Written{lost: true}
		return
	}
	if w.ranges+len(ranges) > mostWritten {
		ranges = []changes.Range{everything}
	}
	if w.byInode == nil {
		w.byInode = map[uint64][]changes.Range{}
	}
	w.byInode[stat.Ino] = append(w.byInode[stat.Ino], ranges...)
	if w.ranges += len(ranges); w.ranges > 2*mostWritten {
		*w = Written{lost: true}
	}
}

// addOp takes a message that is about to be applied, and the file that is open.
func (w *Written) addOp(file *os.File, m *message) {
	switch m.op {
	case opWrite:
		w.add(file, changes.Range{Offset: m.offset, Length: int64(len(m.data))})
	case opZero, opPunch:
		w.add(file, changes.Range{Offset: m.offset, Length: m.length})
	case opResize, opClose:
		// What is cut off may come back as zeros.
		w.add(file, onwardsOf(m.length))
	default:
	}
}

// in returns the changed ranges of a file, by their offsets. They may overlap.
func (w *Written) in(stat *unix.Stat_t) (ranges []changes.Range, known bool) {
	if w == nil || w.lost {
		return nil, false
	}
	for _, r := range w.byInode[stat.Ino] {
		if r.Offset < stat.Size {
			ranges = append(ranges, changes.Range{Offset: r.Offset, Length: min(r.Length, stat.Size-r.Offset)})
		}
	}
	slices.SortFunc(ranges, func(a, b changes.Range) int { return cmp.Compare(a.Offset, b.Offset) })
	return ranges, true
}
