//go:build linux

package aside

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

const folder = wire.SnapshotDir + "/"

func TestASweepTakesOnlyWhatNoCopyCanNeed(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		base := t.TempDir()
		tt.Disk(t, base, "4m")
		tt.Add(t, base, folder+"pv.KILLED/tree/file", folder+"OFANEARLIERRELEASE/file", folder+"pv.move/manifest", folder+"other.move/manifest", folder+"old.move/manifest")
		tt.Must(t, os.Chtimes(base+"/"+folder+"old.move", time.Time{}, time.Now().Add(-keptFor-time.Minute)))
		running, err := New(base, "pv")
		tt.Must(t, err)
		inUse := folder + running.Name() + "/"
		if !HasAbandoned(base) {
			t.Error("nothing counts as abandoned")
		}
		tt.Must(t, Sweep(base))
		tt.Want(t, base, inUse, folder+"pv.move/manifest", folder+"other.move/manifest")
		if HasAbandoned(base) {
			t.Error("something counts as abandoned after a sweep")
		}
		tt.Must(t, Clear(base, "pv", 0))
		tt.Want(t, base, inUse, folder+"other.move/manifest")
		if pvs := Moves(base); len(pvs) != 1 || pvs[0] != "other" {
			t.Errorf("the folders are for moves of %q", pvs)
		}

		// Once the disk is short of space, a move's folder goes too.
		tt.Must(t, os.WriteFile(base+"/data", make([]byte, 4<<20-100<<10), 0o600))
		tt.Must(t, errors.Join(Sweep(base), running.Remove()))
		tt.Want(t, base, "data")
	})
}

func TestAMovesFolderHasOneHelperAtATime(t *testing.T) {
	base := t.TempDir()
	first, err := OfMove(base, "pv")
	tt.Must(t, err)
	tt.Add(t, base, folder+"pv.move/manifest")
	_, err = OfMove(base, "pv")
	tt.WantError(t, err, "another helper has it")
	first.Close()
	second, err := OfMove(base, "pv")
	tt.Must(t, err)
	tt.Want(t, base, folder+"pv.move/manifest")
	tt.Must(t, second.Remove())
	tt.Want(t, base)
}

// smallDisk mounts and opens one of 8 MiB.
func smallDisk(t *testing.T) (string, *fstree.Dir) {
	t.Helper()
	base := t.TempDir()
	tt.Disk(t, base, "8m")
	dir, err := fstree.Open(base)
	tt.Must(t, err)
	t.Cleanup(dir.Close)
	return base, dir
}

func TestWhatIsPutAsideLeavesTheReserveFree(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		_, dir := smallDisk(t)
		file, err := dir.TempFile()
		tt.Must(t, err)
		defer file.Close()
		written, err := io.Copy(SpaceOf(dir).Limit(file), struct{ io.Reader }{strings.NewReader(strings.Repeat("x", 8<<20))})
		if !errors.Is(err, ErrNoSpace) || written < 7<<20 || SpaceOf(dir).Spare() < 0 {
			t.Errorf("wrote %d bytes, and %d are spare: %v", written, SpaceOf(dir).Spare(), err)
		}
	})
}

func TestADiskThatLacksItsReserveKeepsHalfOfTheRest(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		base, dir := smallDisk(t)
		tt.Must(t, os.WriteFile(base+"/data", make([]byte, 8<<20-200<<10), 0o600))
		space := SpaceOf(dir).OrHalfOfTheRest()
		tt.Must(t, space.Check(90<<10))
		tt.Must(t, os.WriteFile(base+"/more", make([]byte, 120<<10), 0o600))
		if spare := space.Spare(); spare >= 0 {
			t.Errorf("%d bytes are still spare", spare)
		}
	})
}
