//go:build linux

// Package snapshots keeps the snapshots of a base path's volumes, each in a folder of wire.SnapshotStore.
//
// A folder is filled among what copies put aside, and comes here whole and synced, by a rename. It is never changed again.
// It counts for as long as it has its metadata file, which is the first thing that a removal takes.
// Whoever reads one holds a shared lock on its folder, and a removal needs the exclusive one.
package snapshots

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/volumedir"
)

const (
	metadataFile     = "snapshot.json"
	maxMetadataBytes = 1 << 20
)

// Snapshot is open, and cannot be removed until it is closed.
type Snapshot struct {
	wire.SnapshotMetadata
	Folder *fstree.Dir
}

// Close may be called more than once.
func (s *Snapshot) Close() { s.Folder.Close() }

func placeOf(base, id string) (volumedir.Place, error) {
	if names := wire.Names(id); len(names) != 1 || names[0] != id || id == ".." {
		return volumedir.Place{}, fmt.Errorf("%.300q is not the ID of a snapshot", id)
	}
	return volumedir.At(base, wire.SnapshotFolder(base, id))
}

func placesOf(sources []wire.SnapshotSource) (places []volumedir.Place, err error) {
	for _, source := range sources {
		place, err := placeOf(source.Base, source.Metadata.ID)
		if err != nil {
			return nil, err
		}
		places = append(places, place)
	}
	return places, nil
}

// Open refuses with wire.Missing if the snapshot is not there, or is being removed.
func Open(base, id string) (*Snapshot, error) {
	place, err := placeOf(base, id)
	if err != nil {
		return nil, err
	}
	missing := wire.Refuse(wire.Missing, "the snapshot is not at %q; it has been deleted, or its disk is not mounted", place)
	folder, err := place.Open()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, missing
	} else if err != nil {
		return nil, err
	}
	// Some network filesystems lock nothing.
	_ = unix.Flock(folder.FD(), unix.LOCK_SH)
	metadata, err := readMetadata(folder)
	if err != nil {
		folder.Close()
		if errors.Is(err, fs.ErrNotExist) {
			return nil, missing
		}
		return nil, err
	}
	return &Snapshot{SnapshotMetadata: metadata, Folder: folder}, nil
}

func readMetadata(folder *fstree.Dir) (m wire.SnapshotMetadata, err error) {
	fd, err := folder.OpenEntry(metadataFile, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return m, err
	}
	file := os.NewFile(uintptr(fd), metadataFile)
	defer file.Close()
	if err = volumedir.DecodeJSON(io.LimitReader(file, maxMetadataBytes), &m); err == nil && m.Version != wire.SnapshotVersion {
		err = fmt.Errorf("it has version %d, and this release knows version %d", m.Version, wire.SnapshotVersion)
	}
	if err != nil {
		return wire.SnapshotMetadata{}, folder.Fail("read", metadataFile, err)
	}
	if stat, err := folder.Lstat(wire.SnapshotTree); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return wire.SnapshotMetadata{}, folder.Fail("open", wire.SnapshotTree, errors.New("the directory with the snapshot's files is gone"))
	}
	m.ID = folder.Name()
	return m, nil
}

// List returns a base's snapshots, and takes no lock.
func List(base string) (found []wire.FoundSnapshot, err error) {
	store, err := fstree.Open(path.Join(base, wire.SnapshotStore))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer store.Close()
	_, ids, err := store.Entries()
	for _, id := range ids {
		if one, exists := describe(store, id); exists {
			found = append(found, one)
		}
	}
	return found, err
}

func describe(store *fstree.Dir, id string) (found wire.FoundSnapshot, exists bool) {
	folder, err := store.Child(id)
	if errors.Is(err, fs.ErrNotExist) {
		return found, false
	}
	if err == nil {
		defer folder.Close()
		found.SnapshotMetadata, err = readMetadata(folder)
	}
	if found.ID = id; err != nil {
		found.Damage = err.Error()
	}
	return found, true
}

// seal gives a folder that has a whole tree its metadata file, and syncs both.
func seal(folder *aside.Folder, m wire.SnapshotMetadata) error {
	m.Version, m.Volume.Version = wire.SnapshotVersion, wire.MetadataVersion
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(fstree.FDPath(folder.FD())+"/"+metadataFile, append(text, '\n'), 0o600); err != nil {
		return folder.Fail("write", metadataFile, errors.Unwrap(err))
	}
	return folder.SyncFilesystem()
}

// publish gives each of some sealed folders its place, or else none of them.
func publish(folders []*aside.Folder, places []volumedir.Place) error {
	if err := syncStores(places); err != nil {
		return withdraw(err, nil, places)
	}
	// Nothing slow lies between the renames, so that a crash hardly ever leaves a part of a group.
	for i, folder := range folders {
		if err := moveToStore(folder, places[i]); err != nil {
			return withdraw(err, folders[:i], places)
		}
	}
	if err := syncStores(places); err != nil {
		return withdraw(err, folders, places)
	}
	return nil
}

// syncStores also makes those that are missing.
func syncStores(places []volumedir.Place) error {
	for _, place := range places {
		if err := place.WithParent(func(*fstree.Dir) error { return nil }); err != nil {
			return err
		}
	}
	return nil
}

func moveToStore(folder *aside.Folder, place volumedir.Place) error {
	move := func(store *fstree.Dir) error { return folder.MoveTo(store, place.Name()) }
	store, err := place.Parent()
	if err == nil {
		defer store.Close()
		err = move(store)
	}
	if errors.Is(err, fs.ErrNotExist) {
		// The removal of its last snapshot has taken the store along.
		return place.WithParent(move)
	}
	return err
}

// withdraw removes the folders that a failed publish has moved, and the stores that it has made for nothing. It adds its own failures to the cause.
func withdraw(cause error, moved []*aside.Folder, places []volumedir.Place) error {
	for i, folder := range moved {
		cause = errors.Join(cause, removeLocked(folder.Dir, places[i]))
	}
	for _, place := range places {
		cause = errors.Join(cause, pruneStore(place.Base()))
	}
	return cause
}

// pruneStore removes a store that is empty, and syncs what an earlier removal has done.
func pruneStore(base string) error {
	dir, err := fstree.Open(base)
	if err != nil {
		return unlessMissing(err)
	}
	defer dir.Close()
	if stays := dir.Rmdir(wire.SnapshotStore); stays == nil {
		return dir.Sync()
	}
	store, err := dir.ChildOrMount(wire.SnapshotStore)
	if err != nil {
		return unlessMissing(err)
	}
	defer store.Close()
	return store.Sync()
}

// Remove needs no free space. It reports whether there was anything to remove.
func Remove(base, id string) (found bool, err error) {
	place, err := placeOf(base, id)
	if err != nil {
		return false, err
	}
	folder, err := place.Open()
	if errors.Is(err, fs.ErrNotExist) {
		return false, pruneStore(base)
	} else if err != nil {
		return false, err
	}
	defer folder.Close()
	if !folder.TryLock() {
		return true, folder.Fail("remove", "", errors.New("a helper is reading it"))
	}
	return true, removeLocked(folder, place)
}

func removeLocked(folder *fstree.Dir, place volumedir.Place) error {
	if err := folder.Unlink(metadataFile); err != nil {
		return err
	}
	if err := folder.Sync(); err != nil {
		return err
	}
	return volumedir.Delete(place)
}

// finishRemoval removes a folder that has lost its metadata file, and leaves any other.
func finishRemoval(place volumedir.Place) error {
	folder, err := place.Open()
	if err != nil {
		return unlessMissing(err)
	}
	defer folder.Close()
	if !folder.TryLock() {
		return folder.Fail("replace", "", errors.New("another helper has it"))
	}
	if _, err := folder.Lstat(metadataFile); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return volumedir.Delete(place)
}
