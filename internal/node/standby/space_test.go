//go:build linux

package standby

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// fillUpTo takes all but so many bytes of a directory's disk.
func fillUpTo(t *testing.T, dir string, free int64) (giveBack func()) {
	t.Helper()
	var disk unix.Statfs_t
	tt.Must(t, unix.Statfs(dir, &disk))
	file, err := os.CreateTemp(dir, "filler")
	tt.Must(t, err)
	defer file.Close()
	tt.Must(t, unix.Fallocate(int(file.Fd()), 0, 0, int64(disk.Bavail*uint64(disk.Frsize))-free))
	// Until then, btrfs does not show it.
	tt.Must(t, unix.Syncfs(int(file.Fd())))
	return func() { tt.Must(t, os.Remove(file.Name())) }
}

func TestAFullStandbyDiskKeepsTheLastInstant(t *testing.T) {
	t.Parallel()
	tt.WithMounts(t, func(t *testing.T) {
		// The second takes the journal, and could not take what that adds.
		for _, free := range []int64{0, 7 * mib} {
			r := newRigWithDisks(t, "16m", "a", "b")
			s := r.connect()
			s.mustSync()
			was := r.settled()
			giveBack := fillUpTo(t, r.to.base, free)
			tt.Add(t, r.from.base, "a/small")
			writeAt(t, r.from.path("b/table"), 0, noise(1, 4*mib))
			tt.WantError(t, s.refused(), "is out of space", "free some on its disk")
			if left := r.to.journalFiles(t); len(left) > 0 || !s.standby.report().Whole {
				t.Errorf("%q stay, and the standby says %+v", left, s.standby.report())
			}
			r.wantStandby(was)
			giveBack()
			r.connect().mustSync()
			r.wantEqual()
		}
	})
}

func TestAStandbyAtItsLimitTakesWhatFitsAndElseKeepsTheLastInstant(t *testing.T) {
	t.Parallel()
	tt.WithMounts(t, func(t *testing.T) {
		r := newRigWithDisks(t, "64m", "a")
		// To statfs, a project quota looks like a disk of its own.
		tt.Disk(t, r.to.path("a"), "4m")
		writeAt(t, r.from.path("a/z"), 0, noise(1, 3*mib))
		s := r.connect()
		s.mustSync()

		writeAt(t, r.from.path("a/z"), 0, noise(2, 3*mib))
		s.mustSync()
		// The new name comes first in a pass.
		tt.Must(t, os.Rename(r.from.path("a/z"), r.from.path("a/a")))
		s.mustSync()
		r.wantEqual()

		was := r.settled()
		writeAt(t, r.from.path("a/grown"), 0, noise(3, 2*mib))
		tt.WantError(t, s.refused(), "is out of space", "size limit")
		r.wantStandby(was)
	})
}

func TestASourceDiskThatFillsUpStillGivesInstants(t *testing.T) {
	t.Parallel()
	tt.WithMounts(t, func(t *testing.T) {
		r := newRigWithDisks(t, "32m", "a")
		writeAt(t, r.from.path("a/table"), 0, noise(1, mib))
		s := r.connect()
		s.mustSync()
		fillUpTo(t, r.from.base, mib/2)
		_, err := s.syncAround(func() {}, func() { writeAt(t, r.from.path("a/table"), 0, []byte("in a pause")) })
		tt.Must(t, err)
		r.wantEqual()

		fillUpTo(t, r.from.base, 0)
		writeAt(t, r.from.path("a/table"), 0, []byte("without a pause"))
		s.mustSync()
		r.wantEqual()
		_, err = s.syncAround(func() {}, func() {})
		tt.WantError(t, err, "free some space on the source's disk")
		tt.WantError(t, s.end(), "broke")
		r.wantEqual()
	})
}

func TestAStageIsGivenUpBeforeItFillsItsDisk(t *testing.T) {
	if os.Getenv("ON_HAS_OWN_MOUNTS") == "" {
		t.Skip("it fills a filesystem, so it needs one of its own, as from `make test-instant`")
	}
	r := newRigOn(t, t.TempDir(), inMemory(t), "a")
	hasStage := func() bool {
		_, err := os.Stat(r.from.path(wire.SnapshotDir))
		return err == nil
	}
	writeAt(t, r.from.path("a/table"), 0, noise(1, mib))
	r.start()
	if r.awaitSync(); !hasStage() {
		t.Skip("this filesystem shares no blocks")
	}
	defer fillUpTo(t, r.from.base, 100*mib)()
	r.await("the stage's end", func(status) bool {
		return !hasStage() && strings.Contains(r.from.log.String(), "the volume's disk is filling up")
	})
	writeAt(t, r.from.path("a/table"), 0, []byte("later"))
	if r.awaitSync(); hasStage() {
		t.Error("the stage is back")
	}
	r.wantEqual()
}
