//go:build linux

package changes

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func open(t *testing.T, path string) *fstree.Dir {
	t.Helper()
	dir, err := fstree.Open(path)
	tt.Must(t, err)
	t.Cleanup(dir.Close)
	return dir
}

func TestAFilesystemShowsWhatItIsExpectedToAndKeepsNothingOfTheTest(t *testing.T) {
	root := t.TempDir()
	got, want := Test(open(t, root)), Expect(open(t, root))
	if got.Times != want.Times || got.Extents != want.Extents || got.Times && got.Settles == 0 {
		t.Errorf("it shows %+v, and was expected to show %+v", got, want)
	}
	tt.Want(t, root)
}

func TestNoSignIsTrustedOnTmpfsOrOnADiskThatTakesNoWrites(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		root := tt.New(t, "disk/")
		tt.Disk(t, root+"/memory", "4m")
		tt.Bind(t, root+"/disk", root+"/disk")
		tt.Must(t, unix.Mount("", root+"/disk", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
		for _, name := range []string{"memory", "disk"} {
			if signs := Test(open(t, root+"/"+name)); signs != (Signs{}) {
				t.Errorf("%s shows %+v", name, signs)
			}
		}
		// The test itself, and not only the list of filesystems, finds tmpfs out.
		defer func(were []uint32) { local = were }(local)
		local = append(slices.Clone(local), unix.TMPFS_MAGIC)
		if signs := Test(open(t, root+"/memory")); signs.Times {
			t.Errorf("tmpfs shows %+v", signs)
		}
	})
}

func TestOnlyAFreshTimeMustSettle(t *testing.T) {
	signs := Signs{Settles: time.Hour}
	for age, fresh := range map[time.Duration]bool{0: true, 59 * time.Minute: true, -time.Minute: true, 2 * time.Hour: false, -2 * time.Hour: false} {
		if wait := signs.SettlesIn(Now().Add(-age)); wait > 0 != fresh {
			t.Errorf("a time that is %s old settles in %s", age, wait)
		}
	}
}

func TestAStepOfTheClockAndARebootAreNoticed(t *testing.T) {
	now := ReadClock()
	for _, step := range []time.Duration{-time.Second, time.Second} {
		if stepped := (Clock{BootID: now.BootID, Booted: now.Booted + step}); !stepped.Stepped() || !stepped.SameBoot() {
			t.Errorf("a step of %s is not seen as that", step)
		}
	}
	if now.Stepped() || (Clock{BootID: "another"}).SameBoot() || (Clock{}).SameBoot() {
		t.Error("a clock that was left alone has stepped, or another boot is taken for this one")
	}
}

func TestDifferingMissesNoByteAndNamesFew(t *testing.T) {
	const size, block = 80 << 20, 4 << 10
	dir := open(t, t.TempDir())
	if !Test(dir).Extents {
		t.Skip("this filesystem shares no blocks; `make test-instant` runs this on XFS and btrfs")
	}
	for seed := range uint64(4) {
		random, noise := rand.New(rand.NewPCG(seed, 0)), rand.NewChaCha8([32]byte{byte(seed)})
		file, errFile := dir.TempFile()
		clone, errClone := dir.TempFile()
		tt.Must(t, errors.Join(errFile, errClone))
		_, err := io.CopyN(file, noise, size/2)
		tt.Must(t, errors.Join(err, file.Truncate(size), unix.Fallocate(int(file.Fd()), 0, size/2, size/4), unix.IoctlFileClone(int(clone.Fd()), int(file.Fd()))))
		mapped, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		tt.Must(t, err)
		for range 1 + random.IntN(300) {
			switch at := random.Int64N(size - block); random.IntN(3) {
			case 0:
				mapped[at]++
			case 1:
				_, err = io.CopyN(io.NewOffsetWriter(file, at), noise, 1+random.Int64N(block))
			default:
				err = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, at, block)
			}
			tt.Must(t, err)
		}
		ranges, err := Differing(file, clone, size)
		tt.Must(t, err)
		patched, named := contentOf(t, clone), int64(0)
		for _, r := range ranges {
			named += int64(copy(patched[r.Offset:r.End()], mapped[r.Offset:r.End()]))
		}
		if !bytes.Equal(patched, mapped) {
			t.Errorf("seed %d: a change lies outside of %v", seed, ranges)
		}
		if named > size*3/4 {
			t.Errorf("seed %d: %d of its %d bytes are named", seed, named, size)
		}
		tt.Must(t, errors.Join(unix.Munmap(mapped), file.Close(), clone.Close()))
	}
}

func contentOf(t *testing.T, file *os.File) []byte {
	t.Helper()
	data, err := os.ReadFile(fstree.FDPath(int(file.Fd())))
	tt.Must(t, err)
	return data
}
