//go:build linux

package standby

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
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
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if own.Role != wire.Standby || own.Partial() {
		return l.folder.Remove(files...)
	}
	if own.Sync, err = l.followOthers(own, files, root); err != nil {
		return err
	}
	// Whoever has committed it may have died before that was on the disk.
	if err := l.folder.Sync(); err != nil {
		return err
	}
	for _, name := range files {
		if id, part, _ := strings.Cut(name, "."); id == own.Sync && part != groupFile {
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
		if part != groupFile || id == own.Sync {
			continue
		}
		text, err := l.read(name)
		if err != nil {
			return "", err
		}
		var record groupRecord
		if json.Unmarshal(text, &record) != nil {
			// It was cut short, before any member could commit.
			continue
		}
		committed, err := l.isCommitted(id, record.Bases, root)
		if err != nil {
			return "", fmt.Errorf("%w: %w; mount that disk or, if it is lost, remove the file %q", errUndecided, err, l.folder.Path(name))
		}
		if committed {
			return id, volumedir.Update(l.place, func(m *wire.Metadata) { m.Sync, m.ReadAt = id, record.Instant })
		}
	}
	return own.Sync, nil
}

var errUndecided = errors.New("cannot tell whether the other volumes of the group have had it")

func (l *locked) read(name string) ([]byte, error) {
	file, err := l.folder.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

// isCommitted looks at whole bases, since a member may have been archived since, or restored under another name.
func (l *locked) isCommitted(id string, otherBases []string, root string) (bool, error) {
	bases := []string{l.place.Base()}
	var unseen error
	for _, base := range otherBases {
		local, err := securejoin.SecureJoin(root, base)
		if err == nil {
			// A disk that is not mounted lacks this.
			_, err = os.Stat(path.Join(local, wire.MetadataDir))
		}
		if err == nil {
			bases = append(bases, local)
		}
		unseen = errors.Join(unseen, err)
	}
	for _, base := range bases {
		found, err := volumedir.Copies(base, func(m wire.Metadata) bool { return m.Sync == id })
		if len(found) > 0 {
			return true, nil
		}
		unseen = errors.Join(unseen, err)
	}
	return false, unseen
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
