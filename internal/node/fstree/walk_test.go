//go:build linux

package fstree

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"testing"

	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func open(t *testing.T, path string) *Dir {
	t.Helper()
	dir, err := Open(path)
	tt.Must(t, err)
	t.Cleanup(dir.Close)
	return dir
}

type counter struct {
	files, dirs, largestBatch int
	beforeEnter               func(name string)
}

func (c *counter) Files(_ *Dir, names []string) error {
	c.files += len(names)
	c.largestBatch = max(c.largestBatch, len(names))
	return nil
}

func (c *counter) Enter(parent *Dir, name string) (*Dir, error) {
	if c.beforeEnter != nil {
		c.beforeEnter(name)
	}
	return parent.Child(name)
}

func (c *counter) Leave(_, _ *Dir) error {
	c.dirs++
	return nil
}

func TestWalkVisitsEverythingOnceWithFewDescriptors(t *testing.T) {
	root := t.TempDir()
	tt.Deep(t, root, 600)
	tt.LimitFiles(t, 64)
	var c counter
	tt.Must(t, Walk(open(t, root), &c))
	if c.files != 600 || c.dirs != 1200 {
		t.Errorf("visited %d files and %d directories, want 600 and 1200", c.files, c.dirs)
	}
}

func TestWalkHoldsOnlyPartOfALargeDirectory(t *testing.T) {
	root := tt.New(t, "0")
	const files = batchEntries * 3 / 2
	for i := 1; i < files; i++ {
		tt.Must(t, os.Link(root+"/0", root+"/"+strconv.Itoa(i)))
	}
	var c counter
	tt.Must(t, Walk(open(t, root), &c))
	if c.files != files || c.largestBatch == files {
		t.Errorf("visited %d of %d files, %d of them at once", c.files, files, c.largestBatch)
	}
}

func TestWalkTakesADirectorySwappedForASymlinkAsAFile(t *testing.T) {
	root := tt.New(t, "volume/dir/", "other/a", "other/b")
	c := counter{beforeEnter: func(string) {
		tt.Must(t, os.Remove(root+"/volume/dir"))
		tt.Add(t, root, "volume/dir -> ../other")
	}}
	tt.Must(t, Walk(open(t, root+"/volume"), &c))
	if c.files != 1 || c.dirs != 0 {
		t.Errorf("visited %d files and %d directories, want only the symlink", c.files, c.dirs)
	}
}

func TestWalkDoesNotClimbOutOfADirectoryThatWasMovedAway(t *testing.T) {
	root := tt.New(t, "volume/a/b/"+strings.Repeat("d/", 2*openLevels)+"bottom/", "other/")
	c := counter{beforeEnter: func(name string) {
		if name == "bottom" {
			tt.Must(t, os.Rename(root+"/volume/a/b", root+"/other/b"))
		}
	}}
	if err := Walk(open(t, root+"/volume"), &c); !errors.Is(err, ErrMoved) {
		t.Errorf("got %v, want %v", err, ErrMoved)
	}
}

func TestFailKeepsAWorkloadsNamesShortAndPrintable(t *testing.T) {
	err := open(t, t.TempDir()).Fail("remove", strings.Repeat("d/", 5000)+"\x1b[2J\nend", ErrMount)
	if text := err.Error(); len(text) > 500 || strings.ContainsAny(text, "\x1b\n") || !strings.Contains(text, "end") {
		t.Errorf("got %q", text)
	}
}
