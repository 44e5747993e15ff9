//go:build linux

package transfer

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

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
