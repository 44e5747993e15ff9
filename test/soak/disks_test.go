//go:build soak

package soak

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"local-path-provisioner/test/kit"
)

// place is a path on a node or, without a node, on the shared filesystem.
type place struct{ node, dir string }

func (p place) String() string {
	if p.node == "" {
		return p.dir
	}
	return p.dir + " on " + p.node
}

func (p place) join(names ...string) place {
	return place{p.node, filepath.Join(p.dir, filepath.Join(names...))}
}

func within(parent, dir string) bool { return strings.HasPrefix(dir+"/", parent+"/") }

func (s *soak) placeOn(node, dir string) place {
	if within(s.Shared, dir) {
		return place{dir: dir}
	}
	return place{node, dir}
}

func (s *soak) baseOf(p place) place {
	for _, base := range s.bases() {
		if base.node == p.node && within(base.dir, p.dir) {
			return base
		}
	}
	return place{}
}

// reach returns where this process finds a place, until it calls done. A btrfs disk is mounted only while its
// node has power, so there it waits for a power cut to end and holds the next one back.
func (s *soak) reach(p place) (local string, done func()) {
	switch {
	case p.node == "":
		return kit.SharedPath(p.dir), func() {}
	case !within(s.btrfsDisk(), p.dir):
		return kit.DiskPath(p.node, p.dir), func() {}
	}
	s.power[p.node].RLock()
	return s.NodePath(p.node, p.dir), s.power[p.node].RUnlock
}

func (s *soak) readDir(p place) ([]os.DirEntry, error) {
	dir, done := s.reach(p)
	defer done()
	return os.ReadDir(dir)
}

func (s *soak) exists(p place) bool {
	file, done := s.reach(p)
	defer done()
	_, err := os.Lstat(file)
	return !os.IsNotExist(err)
}

// content is a number of files that all hold one text.
type content struct {
	text  string
	files int
}

func fileName(number int) string { return fmt.Sprint("file-", number) }

func (s *soak) write(v volume) error {
	dir, done := s.reach(v.place)
	defer done()
	for i := range v.content.files {
		if err := os.WriteFile(filepath.Join(dir, fileName(i)), []byte(v.content.text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// verify sees that a volume holds its content and nothing else.
func (s *soak) verify(v volume) error {
	dir, done := s.reach(v.place)
	defer done()
	if err := v.content.compare(dir); err != nil {
		return fmt.Errorf("%s of claim %s has the wrong data at %s: %w", v.pv, v.claim, v.place, err)
	}
	return nil
}

func (c content) compare(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if len(entries) != c.files {
		return fmt.Errorf("it holds %d files, not %d; the first are %v", len(entries), c.files, entries[:min(len(entries), 3)])
	}
	for i := range c.files {
		text, err := os.ReadFile(filepath.Join(dir, fileName(i)))
		if err != nil {
			return err
		}
		if string(text) != c.text {
			return fmt.Errorf("%s holds %q, not %q", fileName(i), text, c.text)
		}
	}
	return nil
}
