//go:build linux

package transfer

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func TestHardLinksFindEachFirstNameAndThenHoldNothing(t *testing.T) {
	root := open(t, tt.New(t, "dir/"))
	dir, err := root.Child("dir")
	tt.Must(t, err)
	defer dir.Close()
	// The names fill several pages, and two devices have the same inode numbers.
	const files = 2000
	file := func(i int) *entry {
		e := &entry{dir: dir, name: fmt.Sprint(i, strings.Repeat("x", i%250)), stat: unix.Stat_t{Ino: uint64(i / 2), Nlink: 3}}
		if i%2 == 1 {
			e.stat.Dev++
		}
		return e
	}
	var links hardLinks
	for round := range 3 {
		for i := range files {
			if path, met := links.earlierName(root, file(i)); met != (round > 0) || met && path != "dir/"+file(i).name {
				t.Fatalf("name %d of file %d: %q, %t", round, i, path, met)
			}
		}
	}
	if len(links.pending)+len(links.pages)+len(links.dirs) > 0 {
		t.Errorf("%d devices and %d pages are left", len(links.pending), len(links.pages))
	}

	reused := file(0)
	links.earlierName(root, reused)
	reused.stat.Ctim.Nsec++
	if path, met := links.earlierName(root, reused); met {
		t.Errorf("a later file with the same inode number is taken for %q", path)
	}
}
