//go:build linux

package volumedir

import (
	"errors"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func at(t testing.TB, base, relative string) Place {
	t.Helper()
	place, err := AtOrArchived(base, base+"/"+relative)
	tt.Must(t, err)
	return place
}

func TestWhichPathsMayBeAddressed(t *testing.T) {
	for _, c := range []struct {
		base, dir        string
		volume, archived bool
	}{
		{"/base", "/base/v", true, true},
		{"/base/", "/base//ns/./v/", true, true},
		{"/base", "/base/.archive/v", false, true},
		{"/base/.archive", "/base/.archive/v", false, true},
		{"/base", "/base/.archive", false, false},
		{"/base", "/base/.archive/v/inner", false, false},
		{"/base", "/base/ns/.archive", false, false},
		{"/base", "/base/.local-path-metadata/v", false, false},
		{"/base", "/base", false, false},
		{"/base", "/base/.", false, false},
		{"/base", "/base2/v", false, false},
		{"/base", "/base/../etc", false, false},
		{"/base", "/base/a/../b", false, false},
		{"/base", "base/v", false, false},
		{"base", "/base/v", false, false},
		{"/", "/etc", false, false},
		{"", "", false, false},
	} {
		if _, err := At(c.base, c.dir); (err == nil) != c.volume {
			t.Errorf("At(%q, %q): %v", c.base, c.dir, err)
		}
		if _, err := AtOrArchived(c.base, c.dir); (err == nil) != c.archived {
			t.Errorf("AtOrArchived(%q, %q): %v", c.base, c.dir, err)
		}
	}
}

func TestAnAcceptedPathLiesStrictlyBelowItsBase(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"/", "/", "/", ".", "..", "base", "v", ".archive", " "}
	accepted := 0
	for range 20000 {
		dir := "/base"
		for range random.IntN(8) {
			dir += pieces[random.IntN(len(pieces))]
		}
		place, err := At("/base", dir)
		if err != nil {
			continue
		}
		accepted++
		if got := place.String(); got != filepath.Clean(dir) || !strings.HasPrefix(got, "/base/") || strings.Contains(got+"/", "/.archive/") {
			t.Fatalf("%q was accepted as %q", dir, got)
		}
	}
	if accepted < 1000 {
		t.Errorf("only %d paths were accepted", accepted)
	}
}

var operations = map[string]func(Place) error{
	"check":    Check,
	"create":   func(p Place) error { return Create(p, DefaultAccess()) },
	"prepare":  func(p Place) error { return Prepare(p, false) },
	"subpaths": func(p Place) error { return MakeSubpaths(p, []string{"sub"}) },
	"rollback": func(p Place) error { return Rollback(p, nil) },
	"delete":   Delete,
	"move":     func(p Place) error { return Move(p, Place{base: p.base, names: []string{"moved"}}) },
}

func TestNoOperationFollowsASymlinkBelowTheBase(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		entries := []string{"base/link -> ../outside", "outside/data", "outside/v/"}
		for name, operation := range operations {
			for _, relative := range []string{"link", "link/v", "link/new/v"} {
				root := tt.New(t, entries...)
				if err := operation(at(t, root+"/base", relative)); !errors.Is(err, fstree.ErrSymlink) {
					t.Errorf("%s of %s: got %v, want %v", name, relative, err, fstree.ErrSymlink)
				}
				tt.Want(t, root, entries...)
			}
		}
	})
}

func TestOnlyHarmlessOperationsTouchAVolumeThatIsAMountPoint(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		root := tt.New(t, "base/v/", "outside/data")
		tt.Bind(t, root+"/outside", root+"/base/v")
		for _, name := range []string{"create", "rollback", "delete", "move"} {
			if err := operations[name](at(t, root+"/base", "v")); !errors.Is(err, fstree.ErrMount) && !errors.Is(err, ErrHoldsData) {
				t.Errorf("%s: got %v, want %v", name, err, fstree.ErrMount)
			}
			tt.Want(t, root, "base/v/data", "outside/data")
		}
		for _, name := range []string{"check", "prepare", "subpaths"} {
			tt.Must(t, operations[name](at(t, root+"/base", "v")))
		}
		tt.Want(t, root+"/outside", "data", "sub/")
	})
}

func TestTheBaseMayBeASymlinkAndAParentAMount(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		root := tt.New(t, "base -> real")
		tt.Disk(t, root+"/real/disk", "1m")
		place := at(t, root+"/base", "disk/ns/v")
		tt.Must(t, Create(place, DefaultAccess()))
		tt.Want(t, root+"/real", "disk/ns/v/")
		tt.Must(t, Delete(place))
		tt.Want(t, root+"/real", "disk/")
	})
}
