//go:build linux

package fstree

import (
	"errors"
	"io/fs"
	"iter"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Sorted returns the names in d, each once, in the order of their bytes. A name costs five bytes more than its
// length, so that a directory of a million files fits in a helper's memory.
func (d *Dir) Sorted() (iter.Seq[string], error) {
	fresh, err := d.Descend(nil)
	if err != nil {
		return nil, err
	}
	defer fresh.Close()
	// A page holds the names of one read, each followed by a NUL. A place is a page's number and an offset in it.
	var pages []string
	var places []uint32
	for buffer := make([]byte, readBufferBytes); ; {
		n, err := unix.Getdents(fresh.fd, buffer)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, d.Fail("read", "", err)
		}
		if n <= 0 {
			break
		}
		if len(pages) == 1<<32/readBufferBytes {
			return nil, d.Fail("read", "", errors.New("it has too many entries"))
		}
		var page []byte
		for _, e := range appendEntries(nil, buffer[:n]) {
			places = append(places, uint32(len(pages))*readBufferBytes+uint32(len(page)))
			page = append(append(page, e.name...), 0)
		}
		pages = append(pages, string(page))
	}
	name := func(place uint32) string {
		rest := pages[place/readBufferBytes][place%readBufferBytes:]
		return rest[:strings.IndexByte(rest, 0)]
	}
	slices.SortFunc(places, func(a, b uint32) int { return strings.Compare(name(a), name(b)) })
	// A directory that is written to can list a name twice.
	places = slices.CompactFunc(places, func(a, b uint32) bool { return name(a) == name(b) })
	return func(yield func(string) bool) {
		for _, place := range places {
			if !yield(name(place)) {
				return
			}
		}
	}, nil
}

// Within calls visit, which works in a child of d. Far from the root, d is parked meanwhile.
func (d *Dir) Within(child *Dir, depth int, visit func() error) error {
	defer child.Close()
	if depth >= openLevels/2 {
		if err := d.Park(); err != nil {
			return err
		}
	}
	if err := visit(); err != nil {
		return err
	}
	_, err := child.Up()
	return err
}
