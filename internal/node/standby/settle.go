//go:build linux

package standby

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

// locked is a standby's directory that nobody else can sync, promote or remove.
type locked struct {
	place  volumedir.Place
	dir    *fstree.Dir
	folder volumedir.JournalFolder
	// space is that of the disk, whatever the directory's own limit.
	space aside.Space
}

func lock(place volumedir.Place, stop <-chan struct{}) (*locked, error) {
	dir, err := volumedir.Lock(place, stop)
	if err != nil {
		return nil, err
	}
	folder, err := volumedir.OpenJournal(place)
	if errors.Is(err, fs.ErrNotExist) {
		err = wire.Refuse(wire.Missing, "the directory has no metadata file; is its disk mounted?")
	}
	if err != nil {
		dir.Close()
		return nil, err
	}
	return &locked{place: place, dir: dir, folder: folder, space: aside.SpaceOf(folder.Dir)}, nil
}

func (l *locked) unlock() {
	l.folder.Close()
	l.dir.Close()
}

// Settle leaves a standby as its volume was at one instant, the same as the other members of its group. No sync changes it until release
// is called. root is where the node's own root is, in which the other members are looked at.
func Settle(place volumedir.Place, root string) (release func(), err error) {
	l, err := lock(place, nil)
	if err != nil {
		return nil, err
	}
	if err := l.settle(root); err != nil {
		l.unlock()
		if transfer.IsFull(err) {
			return nil, fmt.Errorf("the standby's last sync cannot be completed: %w; free some space on its disk", err)
		}
		return nil, fmt.Errorf("the standby's last sync cannot be completed: %w", err)
	}
	return l.unlock, nil
}

// settle applies the sync in the journal if any member has committed it, and else drops it.
func (l *locked) settle(root string) error {
	files, err := l.folder.List()
	if err != nil || len(files) == 0 {
		return err
	}
	own, err := volumedir.Metadata(l.place)
	if err != nil {
		return err
	}
	if own.Role != wire.Standby || own.Partial() {
		return l.folder.Remove(files...)
	}
	if own.Sync, err = l.followOthers(own, files, root); err != nil {
		return err
	}
	for _, name := range files {
		if id, part, _ := strings.Cut(name, "."); id == own.Sync && part != othersFile {
			if err := l.replay(name); err != nil {
				return err
			}
		}
	}
	return l.folder.Remove(files...)
}

// followOthers commits a sync that another member has, and returns the ID of the one that is committed here.
func (l *locked) followOthers(own wire.Metadata, files []string, root string) (string, error) {
	for _, name := range files {
		id, part, _ := strings.Cut(name, ".")
		if part != othersFile || id == own.Sync {
			continue
		}
		others := l.readOthers(name, root)
		if i := slices.IndexFunc(others, func(m wire.Metadata) bool { return m.Sync == id }); i >= 0 {
			return id, volumedir.Update(l.place, func(m *wire.Metadata) { m.Sync, m.ReadAt = id, others[i].ReadAt })
		}
	}
	return own.Sync, nil
}

// readOthers returns the metadata files that can be read. A list that cannot was cut short, before any member could commit.
func (l *locked) readOthers(name, root string) (found []wire.Metadata) {
	file, err := l.folder.Open(name)
	if err != nil {
		return nil
	}
	defer file.Close()
	var others []other
	_ = json.NewDecoder(file).Decode(&others)
	for _, o := range others {
		base, err := securejoin.SecureJoin(root, o.Base)
		if err != nil {
			continue
		}
		place, err := volumedir.At(base, path.Join(base, strings.TrimPrefix(o.Path, o.Base)))
		if err != nil {
			continue
		}
		// It may have been restored since, as a volume of another name.
		if seen, _ := volumedir.Inspect(place); seen.Last != nil {
			found = append(found, *seen.Last)
		}
	}
	return found
}

// replay removes a pass before the next begins, since it could not be applied again after that.
func (l *locked) replay(name string) error {
	file, err := l.folder.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := transfer.Replay(l.dir, file); err != nil {
		return err
	}
	return l.folder.Remove(name)
}

// giveUpJournal has the standby filled afresh, from what it holds.
func (l *locked) giveUpJournal() error {
	if err := volumedir.MarkPartial(l.place); err != nil {
		return err
	}
	return l.settle("/")
}
