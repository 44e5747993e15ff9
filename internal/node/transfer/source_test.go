//go:build linux

package transfer

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
	"local-path-provisioner/internal/node/volumedir"
)

func TestASourceThatVanishesFailsItsCopy(t *testing.T) {
	const files = 100
	removeFiles := func(dir string, from, to int) (err error) {
		for i := from; i < to; i++ {
			err = errors.Join(err, os.Remove(fmt.Sprint(dir, "/", i)))
		}
		return err
	}
	for want, meanwhile := range map[string]func(dir string) error{
		"":                   func(dir string) error { return removeFiles(dir, 0, 10) },
		"was removed":        os.RemoveAll,
		"was removed during": func(dir string) error { return errors.Join(os.Rename(dir, dir+".old"), os.Mkdir(dir, 0o700)) },
		"lost 90 of":         func(dir string) error { return removeFiles(dir, 0, 90) },
		// A slow removal has hardly begun when the copy ends.
		"the source lost": func(dir string) error {
			go func() {
				for i := 1; i < files; i++ {
					time.Sleep(recountEvery / 10)
					_ = removeFiles(dir, i, i+1)
				}
			}()
			return removeFiles(dir, 0, 1)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			base := t.TempDir()
			for i := range files {
				tt.Add(t, base, fmt.Sprint("source/", i))
			}
			place, err := volumedir.At(base, base+"/source")
			tt.Must(t, err)
			source, err := place.Open()
			tt.Must(t, err)
			defer source.Close()
			before, err := fstree.Measure(t.Context(), source)
			tt.Must(t, errors.Join(err, meanwhile(place.String())))

			if err := CheckSource(place, source, before); want == "" {
				tt.Must(t, err)
			} else {
				tt.WantError(t, err, want)
			}
			time.Sleep(time.Minute)
		})
	}
}

func TestPassesAreRepeatedUntilNothingChangesAlsoThroughMmap(t *testing.T) {
	root := tt.New(t, "from/mapped", "to/")
	if from := open(t, root+"/from"); diskOf(from).Type == unix.TMPFS_MAGIC {
		t.Skip("tmpfs does not show a write through mmap")
	}
	place, err := volumedir.At(root, root+"/from")
	tt.Must(t, err)
	file, err := os.OpenFile(root+"/from/mapped", os.O_RDWR, 0)
	tt.Must(t, err)
	defer file.Close()
	page, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_WRITE, unix.MAP_SHARED)
	tt.Must(t, err)
	defer unix.Munmap(page) //nolint:errcheck // The test is over.
	for writes, want := range []wire.Consistency{wire.Unchanged, wire.Unchanged, wire.Unchanged, wire.Changed} {
		page[0]++
		passes := 0
		got, err := UntilUnchanged(place, open(t, root+"/from"), 3, func(from *fstree.Dir, _ fstree.Size) error {
			err := Update(from, open(t, root+"/to"), new(Counters))
			if passes++; passes <= writes {
				page[0]++
			}
			return err
		})
		if equal := slices.Equal(describe(t, root+"/to"), describe(t, root+"/from")); err != nil || got != want || passes != min(writes+1, 3) || equal != (want == wire.Unchanged) {
			t.Errorf("after %d writes and %d passes it is %q, and equal is %t: %v", writes, passes, got, equal, err)
		}
	}
}
