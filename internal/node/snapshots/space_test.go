//go:build linux

package snapshots

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"testing"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// wantMiB compares, in whole MiB, what the snapshots of a base take together beside some volumes, and what each alone does.
func wantMiB(t *testing.T, base string, volumes []*fstree.Dir, total int64, exclusive map[string]int64) {
	t.Helper()
	tt.Must(t, openDir(t, base).SyncFilesystem())
	found := list(t, base)
	got, err := Measure(t.Context(), base, found, volumes)
	tt.Must(t, err)
	if got/mib != total || len(found) != len(exclusive) {
		t.Errorf("%d snapshots take %d bytes, want %d with %d MiB", len(found), got, len(exclusive), total)
	}
	for _, one := range found {
		if one.ExclusiveBytes/mib != exclusive[one.ID] {
			t.Errorf("%s alone takes %d bytes, want %d MiB", one.ID, one.ExclusiveBytes, exclusive[one.ID])
		}
	}
}

func TestAFileCountsOnceAndIsASnapshotsOwnOnlyIfThatHasAllOfItsNames(t *testing.T) {
	base := tt.New(t, wire.SnapshotStore+"/one/tree/", wire.SnapshotStore+"/two/tree/dir/")
	one, two := treeOf(base, "one"), treeOf(base, "two")
	writeRandom(t, one+"/own", 1*mib)
	writeRandom(t, two+"/own", 2*mib)
	writeRandom(t, one+"/both", 4*mib)
	tt.Add(t, two, "out -> "+one+"/own", "sparse")
	tt.Must(t, errors.Join(
		os.Link(two+"/own", two+"/dir/own"), os.Link(one+"/both", two+"/both"), os.Link(one+"/both", two+"/dir/both"), os.Truncate(two+"/sparse", 64*mib),
	))
	wantMiB(t, base, nil, 7, map[string]int64{"one": 1, "two": 2})
	_, err := Remove(base, "one")
	tt.Must(t, err)
	wantMiB(t, base, nil, 6, map[string]int64{"two": 6})
}

func TestBlocksThatAreSharedWithTheVolumeDoNotCount(t *testing.T) {
	eachKind(t, func(t *testing.T, base string, _ bool) {
		if !changes.Expect(openDir(t, base)).Reflinks {
			t.Skip("the temporary directory's filesystem shares no blocks")
		}
		// Each MiB gets an extent of its own, since btrfs frees none of which a part is in use.
		rewrite := func(mibs int) {
			file, err := os.OpenFile(base+"/a/data", os.O_WRONLY, 0)
			tt.Must(t, err)
			defer file.Close()
			for range mibs {
				_, err = io.CopyN(file, rand.Reader, mib)
				tt.Must(t, errors.Join(err, file.Sync()))
			}
		}
		volume := []*fstree.Dir{openDir(t, base+"/a")}
		rewrite(8)
		take(t, sourceOf(base+"/a", "one"))
		wantMiB(t, base, volume, 0, map[string]int64{"one": 0})
		rewrite(1)
		take(t, sourceOf(base+"/a", "two"))
		rewrite(3)
		// The first MiB is different in each, and the next two are in both.
		wantMiB(t, base, volume, 4, map[string]int64{"one": 1, "two": 1})
		tt.Must(t, os.Remove(base+"/a/data"))
		wantMiB(t, base, volume, 9, map[string]int64{"one": 1, "two": 1})
	})
}

func TestMeasuringPassesOverWhatIsGoneAndEndsWithItsContext(t *testing.T) {
	base, _ := stored(t)
	gone := []wire.FoundSnapshot{{SnapshotMetadata: wire.SnapshotMetadata{ID: "gone"}}}
	for _, base := range []string{base, t.TempDir()} {
		if total, err := Measure(t.Context(), base, gone, nil); total != 0 || err != nil {
			t.Errorf("got %d, %v", total, err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Measure(ctx, base, list(t, base), nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestABlockSetCountsEachByteOnce(t *testing.T) {
	var set blockSet
	// These are enough to be merged on the way, and each overlaps or lies in another.
	for i := int64(5000); i > 0; i-- {
		set.add(changes.Range{Offset: i * 10, Length: 4})
		set.add(changes.Range{Offset: i*10 + 2, Length: 5})
		set.add(changes.Range{Offset: i*10 + 3, Length: 1})
	}
	if got := set.bytes(); got != 5000*7 {
		t.Errorf("got %d", got)
	}
}
