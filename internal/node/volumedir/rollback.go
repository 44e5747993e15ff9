//go:build linux

package volumedir

import (
	"errors"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

// ErrHoldsData says that Rollback kept the directory.
var ErrHoldsData = errors.New("holds data")

// Rollback removes the directory and its empty parents, if it holds nothing but the empty subpaths.
// It never unlinks a file, so it cannot take what a workload writes meanwhile.
func Rollback(p Place, subpaths []string) error {
	ours := nameTree{}
	for _, subpath := range subpaths {
		ours.add(wire.Names(subpath))
	}
	err := p.remove(func(dir *fstree.Dir) error {
		// Look first: a volume that holds data keeps its empty subpaths too.
		if err := fstree.Walk(dir, &skeleton{expected: []nameTree{ours}}); err != nil {
			return err
		}
		return fstree.Walk(dir, &skeleton{expected: []nameTree{ours}, remove: true})
	})
	if errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, fstree.ErrMount) || errors.Is(err, fstree.ErrSnapshot) {
		return ErrHoldsData
	}
	return err
}

type nameTree map[string]nameTree

func (t nameTree) add(names []string) {
	for _, name := range names {
		if t[name] == nil {
			t[name] = nameTree{}
		}
		t = t[name]
	}
}

// skeleton visits a tree that may hold only the expected directories.
type skeleton struct {
	// expected has an element for each level down to the current one.
	expected []nameTree
	remove   bool
}

func (*skeleton) Files(*fstree.Dir, []string) error { return ErrHoldsData }

func (s *skeleton) Enter(parent *fstree.Dir, name string) (*fstree.Dir, error) {
	below, ok := s.expected[len(s.expected)-1][name]
	if !ok {
		return nil, ErrHoldsData
	}
	dir, err := parent.Child(name)
	if err == nil {
		s.expected = append(s.expected, below)
	}
	return dir, err
}

func (s *skeleton) Leave(parent, dir *fstree.Dir) error {
	s.expected = s.expected[:len(s.expected)-1]
	if !s.remove {
		return nil
	}
	return parent.Rmdir(dir.Name())
}
