//go:build linux

package transfer

import (
	"errors"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// writeMostOfADisk writes 640 KiB, of which a disk of 1 MiB holds only one.
func writeMostOfADisk(path string, offset int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(noise(byte(len(path)), 640<<10), offset)
	return errors.Join(err, file.Close())
}

func TestWhatFitsAtTheEndIsCopiedWhateverTheOrderOfNames(t *testing.T) {
	// In each case, data/M grows before the walk comes to what has made way for it.
	changes := map[string]func(from string) error{
		"removed":           func(from string) error { return os.Remove(from + "/wal/N") },
		"directory removed": func(from string) error { return os.RemoveAll(from + "/wal") },
		"cut":               func(from string) error { return os.Truncate(from+"/wal/N", 10) },
		"made a hole": func(from string) error {
			return errors.Join(os.Truncate(from+"/wal/N", 0), os.Truncate(from+"/wal/N", 2<<20))
		},
		"made a symlink": func(from string) error { return errors.Join(os.Remove(from+"/wal/N"), os.Symlink("M", from+"/wal/N")) },
		"made a link": func(from string) error {
			return errors.Join(os.Remove(from+"/wal/N"), os.Link(from+"/data/M", from+"/wal/N"))
		},
	}
	tt.WithMounts(t, func(t *testing.T) {
		for name, change := range changes {
			t.Run(name, func(t *testing.T) {
				root := tt.New(t, "from/data/M", "from/wal/")
				tt.Disk(t, root+"/to", "1m")
				tt.Must(t, writeMostOfADisk(root+"/from/wal/N", 0))
				wantEqualAfterPass(t, root)
				tt.Must(t, errors.Join(change(root+"/from"), writeMostOfADisk(root+"/from/data/M", 0)))
				wantEqualAfterPass(t, root)
			})
		}
		t.Run("moved within a sparse file", func(t *testing.T) {
			root := tt.New(t, "from/")
			tt.Disk(t, root+"/to", "1m")
			ring := root + "/from/ring"
			tt.Must(t, writeMostOfADisk(ring, 1<<20))
			wantEqualAfterPass(t, root)
			tt.Must(t, errors.Join(os.Truncate(ring, 0), writeMostOfADisk(ring, 0), os.Truncate(ring, 2<<20)))
			wantEqualAfterPass(t, root)
		})
	})
}

func TestPruningSendsNothingAgain(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		root := tt.New(t, "from/a/b/small", "from/link -> a")
		tt.Disk(t, root+"/to", "1m")
		tt.Must(t, errors.Join(writeMostOfADisk(root+"/from/a/sparse", 1<<20), os.Link(root+"/from/a/sparse", root+"/from/z")))
		wantEqualAfterPass(t, root)
		if sent := wantEqualAfterPass(t, root); sent != 0 {
			t.Errorf("with no change, %d bytes were sent", sent)
		}
	})
}

func TestSourceThatCannotFitLeavesTheEarlierCopyAsItIs(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		root := tt.New(t, "from/a")
		tt.Disk(t, root+"/to", "1m")
		wantEqualAfterPass(t, root)
		before := describe(t, root+"/to")
		tt.Must(t, errors.Join(os.Remove(root+"/from/a"), writeMostOfADisk(root+"/from/b", 0), writeMostOfADisk(root+"/from/c", 0)))
		if _, err := pass(t, root, fstree.Size{}, nil); !errors.Is(err, unix.ENOSPC) {
			t.Errorf("got %v", err)
		}
		if after := describe(t, root+"/to"); !slices.Equal(after, before) {
			t.Errorf("the copy is now %q", after)
		}
	})
}

func TestFileThatFillsTheDiskIsRemoved(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		root := tt.New(t, "from/")
		tt.Disk(t, root+"/to", "1m")
		tt.Must(t, errors.Join(writeMostOfADisk(root+"/from/a", 0), writeMostOfADisk(root+"/from/b", 0)))
		// As if the files had come after the source was measured.
		if _, err := pass(t, root, fstree.Size{Inodes: 1}, nil); !errors.Is(err, unix.ENOSPC) {
			t.Errorf("got %v", err)
		}
		tt.Want(t, root+"/to", "a")
	})
}

func TestAttributeThatIsTooLargeIsNotTakenForAFullDisk(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		root := tt.New(t, "to/probe")
		large := noise(1, 20_000)
		if err := unix.Setxattr(root+"/to/probe", "user.large", large, 0); !errors.Is(err, unix.ENOSPC) {
			t.Skipf("the temporary directory's filesystem does not answer a large attribute with ENOSPC: %v", err)
		}
		tt.Disk(t, root+"/from", "1m")
		tt.Add(t, root, "from/file")
		setAttribute(t, root+"/from/file", "user.large", string(large))
		_, err := pass(t, root, fstree.Size{}, nil)
		if errors.Is(err, unix.ENOSPC) {
			t.Errorf("it counts as a full disk: %v", err)
		}
		tt.WantError(t, err, "/to/file", `"user.large" of 20000 bytes`)
	})
}

func TestAPassByTheManifestFreesSpaceFirstIfItMust(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		root := tt.New(t, "from/dir/", "aside/")
		tt.Disk(t, root+"/to", "3m")
		tt.Must(t, os.WriteFile(root+"/from/z-old", noise(1, 2<<20), 0o600))
		near, far := net.Pipe()
		source, from, to := NewSource(near, 0, new(Counters)), Tree{Dir: open(t, root+"/from")}, open(t, root+"/to")
		source.Manifest = NewManifest(open(t, root+"/aside"), nil)
		passes, received := 0, make(chan error, 1)
		go func() {
			_, err := Receive(to, far, Hooks{Passed: func(time.Time) error { passes++; return nil }})
			received <- err
		}()
		_, err := source.Pass(from, fstree.Size{})
		tt.Must(t, errors.Join(err, os.Rename(root+"/from/z-old", root+"/from/dir/a-new")))
		_, err = source.Pass(from, fstree.Size{})
		tt.Must(t, errors.Join(source.End(err), <-received))
		if got, want := describe(t, root+"/to"), describe(t, root+"/from"); !slices.Equal(got, want) || passes != 2 {
			t.Errorf("after %d whole passes the copy is %q, and the source %q", passes, got, want)
		}
	})
}
