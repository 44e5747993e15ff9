//go:build linux

package snapshots

import (
	"bytes"
	"crypto/rand"
	"errors"
	"os"
	"path"
	"slices"
	"sync"
	"testing"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
	"local-path-provisioner/internal/node/instant"
	"local-path-provisioner/internal/node/quota"
	"local-path-provisioner/internal/node/volumedir"
)

const (
	// settles is enough where nothing is written with direct I/O.
	settles = 15 * time.Millisecond
	mib     = 1 << 20
)

// sourceOf describes the snapshot with that ID of a volume, whose PV is named as its directory.
func sourceOf(dir, id string) wire.SnapshotSource {
	metadata := wire.SnapshotMetadata{ID: id, Name: "name-" + id, Volume: wire.Metadata{PV: path.Base(dir)}}
	return wire.SnapshotSource{Base: path.Dir(dir), Path: dir, Metadata: metadata}
}

func volumesOf(t *testing.T, sources ...wire.SnapshotSource) (volumes []*instant.Volume) {
	t.Helper()
	for _, source := range sources {
		place, err := volumedir.At(source.Base, source.Path)
		tt.Must(t, err)
		v, err := instant.Open(place, source.Metadata.Volume.PV)
		tt.Must(t, err)
		t.Cleanup(v.Close)
		v.Signs.Settles = min(v.Signs.Settles, settles)
		volumes = append(volumes, v)
	}
	return volumes
}

// try takes snapshots of volumes that may be subvolumes, and that have no pod to pause.
func try(t *testing.T, sources ...wire.SnapshotSource) (Taken, error) {
	t.Helper()
	return Take(volumesOf(t, sources...), sources, true, instant.Pauser{})
}

func take(t *testing.T, sources ...wire.SnapshotSource) Taken {
	t.Helper()
	taken, err := try(t, sources...)
	tt.Must(t, err)
	return taken
}

func treeOf(base, id string) string { return wire.SnapshotFolder(base, id) + "/" + wire.SnapshotTree }

func list(t *testing.T, base string) []wire.FoundSnapshot {
	t.Helper()
	found, err := List(base)
	tt.Must(t, err)
	return found
}

// wantOnly fails unless these are the names at the top of a base.
func wantOnly(t *testing.T, base string, names ...string) {
	t.Helper()
	_, dirs, err := openDir(t, base).Entries()
	if err != nil || !slices.Equal(dirs, names) {
		t.Errorf("the base holds %q, want %q: %v", dirs, names, err)
	}
}

func openDir(t *testing.T, name string) *fstree.Dir {
	t.Helper()
	dir, err := fstree.Open(name)
	tt.Must(t, err)
	t.Cleanup(dir.Close)
	return dir
}

func writeRandom(t *testing.T, file string, size int) []byte {
	t.Helper()
	content := make([]byte, size)
	_, err := rand.Read(content)
	tt.Must(t, errors.Join(err, os.WriteFile(file, content, 0o644)))
	return content
}

func wantContent(t *testing.T, file string, want []byte) {
	t.Helper()
	if got, err := os.ReadFile(file); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s has %.20q, want %.20q: %v", file, got, want, err)
	}
}

// eachKind runs a test with the volumes "a" and "b" as directories and, on btrfs, as subvolumes. Each has the file "data".
func eachKind(t *testing.T, test func(t *testing.T, base string, subvolumes bool)) {
	t.Helper()
	for name, subvolumes := range map[string]bool{"directories": false, "subvolumes": true} {
		t.Run(name, func(t *testing.T) {
			base := t.TempDir()
			if subvolumes {
				makeSubvolumes(t, base, "a", "b")
			}
			tt.Add(t, base, "a/data", "b/data")
			test(t, base, subvolumes)
		})
	}
}

func makeSubvolumes(t *testing.T, base string, names ...string) {
	t.Helper()
	if _, err := quota.BtrfsUUID(openDir(t, base)); err != nil {
		t.Skip("the temporary directory is not on btrfs")
	}
	for _, name := range names {
		place, err := volumedir.At(base, base+"/"+name)
		tt.Must(t, errors.Join(err, quota.MakeSubvolume(place)))
	}
}

func TestASnapshotStaysAsItsVolumeWasAndOutlivesItAndTheOthers(t *testing.T) {
	eachKind(t, func(t *testing.T, base string, subvolumes bool) {
		tt.Add(t, base, "a/dir/stays", "a/out -> ../b")
		taken := take(t, sourceOf(base+"/a", "first"))
		changed := writeRandom(t, base+"/a/data", len("a/data"))
		take(t, sourceOf(base+"/a", "second"))
		wantOnly(t, base, wire.SnapshotStore, "a", "b")
		wantContent(t, treeOf(base, "first")+"/data", []byte("a/data"))
		tt.WantMode(t, wire.SnapshotFolder(base, "first"), 0o700)
		if m := list(t, base)[0]; m.Name != "name-first" || m.Volume.PV != "a" || !m.TakenAt.Equal(taken.At) || m.Moment != taken.Moment || m.Subvolume != subvolumes {
			t.Errorf("%+v is listed as %+v", taken, m)
		}

		_, err := Remove(base, "first")
		tt.Must(t, errors.Join(err, os.RemoveAll(base+"/a")))
		tt.Want(t, treeOf(base, "second"), "data", "dir/stays", "out -> ../b")
		wantContent(t, treeOf(base, "second")+"/data", changed)
		wantContent(t, treeOf(base, "second")+"/dir/stays", []byte("a/dir/stays"))

		_, err = Remove(base, "second")
		tt.Must(t, err)
		tt.Want(t, base, "b/data")
	})
}

func TestWithoutReflinksASnapshotSharesFilesWithTheNewestWholeOneOfItsVolume(t *testing.T) {
	base := tt.New(t, "a/data", "b/data")
	if changes.Expect(openDir(t, base)).Reflinks {
		t.Skip("the temporary directory's filesystem shares blocks instead")
	}
	take(t, sourceOf(base+"/a", "oldest"))
	writeRandom(t, base+"/a/data", 10)
	take(t, sourceOf(base+"/a", "newest"))
	take(t, sourceOf(base+"/a", "damaged"))
	tt.Must(t, os.RemoveAll(treeOf(base, "damaged")))
	take(t, sourceOf(base+"/b", "other"))
	take(t, sourceOf(base+"/a", "heir"))
	if heir := tt.Stat(t, treeOf(base, "heir")+"/data"); heir.Ino != tt.Stat(t, treeOf(base, "newest")+"/data").Ino || heir.Nlink != 2 {
		t.Errorf("the file has %d links, or is another one", heir.Nlink)
	}
}

func TestAGroupIsOfOneInstantAndIsNotTakenTwice(t *testing.T) {
	eachKind(t, func(t *testing.T, base string, _ bool) {
		// A directory among subvolumes makes them all copies.
		other := tt.New(t, "c/data")
		for _, group := range [][]wire.SnapshotSource{
			{sourceOf(base+"/a", "1a"), sourceOf(base+"/b", "1b")},
			{sourceOf(base+"/a", "2a"), sourceOf(other+"/c", "2c")},
		} {
			if _, all, err := TakenBefore(group); all || err != nil {
				t.Fatalf("taken before the first try: %t, %v", all, err)
			}
			taken := take(t, group...)
			if again, all, err := TakenBefore(group); !all || !again.At.Equal(taken.At) || again.Moment != taken.Moment {
				t.Errorf("the first try gave %+v, and the second %+v: %v", taken, again, err)
			}
			for _, source := range group {
				wantContent(t, treeOf(source.Base, source.Metadata.ID)+"/data", []byte(path.Base(source.Path)+"/data"))
			}
		}
		wantOnly(t, base, wire.SnapshotStore, "a", "b")
		wantOnly(t, other, wire.SnapshotStore, "c")
	})
}

func TestSnapshotsOfSeveralInstantsAreNoGroup(t *testing.T) {
	base := tt.New(t, "a/data", "b/data")
	group := []wire.SnapshotSource{sourceOf(base+"/a", "1a"), sourceOf(base+"/b", "1b")}
	for _, source := range group {
		take(t, source)
		_, _, err := TakenBefore(group)
		tt.WantError(t, err, "only 1 of the group's 2")
	}
}

func TestAGroupOfWhichOneCannotBeStoredLeavesNone(t *testing.T) {
	first, second := tt.New(t, "a/data"), tt.New(t, "b/data")
	// Its place is taken while it is made, as by a helper that was thought to have ended.
	take(t, sourceOf(second+"/b", "1b"))
	_, err := try(t, sourceOf(first+"/a", "1a"), sourceOf(second+"/b", "1b"))
	tt.WantError(t, err, "1b")
	tt.Want(t, first, "a/data")
	wantOnly(t, second, wire.SnapshotStore, "b")
	tt.Want(t, treeOf(second, "1b"), "data")
}

func TestASnapshotTakesThePlaceOfOneThatIsHalfRemoved(t *testing.T) {
	base := tt.New(t, "a/data", wire.SnapshotStore+"/id/tree/remains")
	if _, all, err := TakenBefore([]wire.SnapshotSource{sourceOf(base+"/a", "id")}); all || err != nil {
		t.Fatalf("taken before: %t, %v", all, err)
	}
	take(t, sourceOf(base+"/a", "id"))
	tt.Want(t, treeOf(base, "id"), "data")
}

func TestAVolumeThatIsRemovedMeanwhileGetsNoSnapshot(t *testing.T) {
	eachKind(t, func(t *testing.T, base string, _ bool) {
		source := sourceOf(base+"/a", "id")
		volumes := volumesOf(t, source)
		tt.Must(t, errors.Join(os.Remove(base+"/a/data"), os.Rename(base+"/a", base+"/gone")))
		_, err := Take(volumes, []wire.SnapshotSource{source}, true, instant.Pauser{})
		tt.WantError(t, err, "was removed")
		tt.Want(t, base, "b/data", "gone/")
	})
}

// workload writes to a file until its test ends, except while it is paused.
type workload struct{ paused sync.Mutex }

func startWorkload(t *testing.T, name string) *workload {
	t.Helper()
	file, err := os.OpenFile(name, os.O_WRONLY, 0)
	tt.Must(t, err)
	w := &workload{}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		defer file.Close()
		for t.Context().Err() == nil {
			w.paused.Lock()
			_, _ = file.WriteAt([]byte(rand.Text()), 0)
			w.paused.Unlock()
			time.Sleep(100 * time.Microsecond)
		}
	})
	return w
}

func (w *workload) End() (time.Duration, error) {
	w.paused.Unlock()
	return time.Millisecond, nil
}

func TestAVolumeThatNeverRestsIsPausedOrGetsNoSnapshot(t *testing.T) {
	for name, c := range map[string]struct {
		pause wire.Pause
		fails error
		want  string
	}{
		"no pod is known":       {want: "no pod to pause"},
		"a pause is forbidden":  {pause: wire.Pause{Pods: []string{"uid"}, Limit: time.Minute, Forbidden: "ask the admin"}, want: "ask the admin"},
		"the pods do not pause": {pause: wire.Pause{Pods: []string{"uid"}, Limit: time.Minute}, fails: errors.New("no freezer"), want: "no freezer"},
		"the pods pause":        {pause: wire.Pause{Pods: []string{"uid"}, Limit: time.Minute}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			base := tt.New(t, "a/data", "b/data")
			group := []wire.SnapshotSource{sourceOf(base+"/a", "1a"), sourceOf(base+"/b", "1b")}
			volumes := volumesOf(t, group...)
			if !volumes[1].Signs.Times {
				t.Skip("the temporary directory's filesystem shows no changes by its times")
			}
			// A workload that gets no processor for less than this does not seem idle.
			volumes[1].Signs.Settles = 2 * time.Second
			tt.Must(t, os.Chtimes(base+"/b/data", time.Now(), time.Now()))
			w := startWorkload(t, base+"/b/data")
			var atPause [][]byte
			taken, err := Take(volumes, group, false, instant.Pauser{Pause: c.pause, Freeze: func([]string, time.Duration) (instant.Frozen, error) {
				if c.fails != nil {
					return nil, c.fails
				}
				w.paused.Lock()
				atPause = [][]byte{writeRandom(t, base+"/a/data", 100), writeRandom(t, base+"/b/data", 100)}
				return w, nil
			}})
			if c.want != "" {
				tt.WantError(t, err, "files changed", c.want)
				wantOnly(t, base, "a", "b")
				return
			}
			if err != nil || taken.Moment.Consistency != wire.Paused {
				t.Fatalf("got %+v: %v", taken, err)
			}
			wantContent(t, treeOf(base, "1a")+"/data", atPause[0])
			wantContent(t, treeOf(base, "1b")+"/data", atPause[1])
		})
	}
}

func TestASnapshotThatWouldFillTheDiskIsRefusedAndLeavesNothing(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		base := t.TempDir()
		tt.Disk(t, base, "8m")
		tt.Add(t, base, "a/")
		content := writeRandom(t, base+"/a/data", 3*mib)
		take(t, sourceOf(base+"/a", "first"))
		// This one takes next to nothing.
		take(t, sourceOf(base+"/a", "second"))
		for name, change := range map[string]func(){
			"known from the start": func() { writeRandom(t, base+"/a/data", 3*mib) },
			"found out on the way": func() { tt.Must(t, os.Chtimes(base+"/a/data", time.Unix(1, 0), time.Unix(1, 0))) },
		} {
			changes.AwaitTick()
			change()
			if _, err := try(t, sourceOf(base+"/a", "third")); !errors.Is(err, aside.ErrNoSpace) {
				t.Errorf("%s: got %v", name, err)
			}
			wantOnly(t, base, wire.SnapshotStore, "a")
			wantOnly(t, base+"/"+wire.SnapshotStore, "first", "second")
			wantContent(t, treeOf(base, "second")+"/data", content)
		}

		if err := os.WriteFile(base+"/a/rest", make([]byte, 8*mib), 0o600); err == nil {
			t.Fatal("the disk is not full")
		}
		for _, id := range []string{"first", "second"} {
			_, err := Remove(base, id)
			tt.Must(t, err)
		}
		wantOnly(t, base, "a")
	})
}
