//go:build linux

package fstree

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func TestIDSetTellsNeighboursAndDevicesApart(t *testing.T) {
	set := IDSet{}
	for _, wantNew := range []bool{true, false} {
		for _, id := range []FileID{{1, 0}, {1, 1}, {1, 63}, {1, 64}, {2, 64}, {1, 1<<64 - 1}} {
			if got := set.Add(id); got != wantNew {
				t.Errorf("%v is new: %t", id, got)
			}
		}
	}
}

func TestApparentSizeLeavesOutHolesAndSecondNames(t *testing.T) {
	const mib = 1 << 20
	root := t.TempDir()
	tt.Must(t, errors.Join(os.WriteFile(root+"/sparse", make([]byte, mib), 0o600), os.Truncate(root+"/sparse", 100*mib), os.Link(root+"/sparse", root+"/again")))
	// A small file is not searched for holes, so this one stands for a file that compresses to nothing.
	tt.Must(t, errors.Join(os.WriteFile(root+"/small", nil, 0o600), os.Truncate(root+"/small", 100_000)))
	dir, err := Open(root)
	tt.Must(t, err)
	defer dir.Close()
	size, apparent, err := MeasureApparent(t.Context(), dir)
	if err != nil || apparent != size.Bytes+100_000 || size.Names != 3 || size.Lengths != 100*mib+100_000 {
		t.Errorf("got %+v, and apparently %d bytes: %v", size, apparent, err)
	}
	if data := dir.dataBytes("sparse", 100*mib); data != mib {
		t.Errorf("the sparse file has %d bytes of data", data)
	}
}

func TestClearNamesTheFlagThatStopsIt(t *testing.T) {
	const immutable, appendOnly = 0x10, 0x20
	for _, c := range []struct {
		path string
		flag uint32
		want string
	}{
		{"/dir/file", immutable, "it is immutable; run chattr -i"},
		{"/dir/file", appendOnly, "it is append-only; run chattr -a"},
		{"/dir", immutable, "its directory is immutable"},
		{"/dir", appendOnly, "its directory is append-only"},
	} {
		t.Run(c.want, func(t *testing.T) {
			root := tt.New(t, "dir/file")
			file, err := os.Open(root + c.path)
			tt.Must(t, err)
			defer file.Close()
			flags, err := unix.IoctlGetUint32(int(file.Fd()), unix.FS_IOC_GETFLAGS)
			if err != nil || unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, int(flags|c.flag)) != nil {
				t.Skip("this user or filesystem cannot set the flag")
			}
			defer func() { tt.Must(t, unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, int(flags))) }()
			dir, err := Open(root)
			tt.Must(t, err)
			defer dir.Close()
			tt.WantError(t, Clear(dir), "/dir/file", c.want)
		})
	}
}
