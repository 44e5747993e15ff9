//go:build linux

package volumedir

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

// A standby has more files beside its metadata file, which go with that. Each name is the PV's, this infix, and a last part.
const (
	standbyInfix = ".standby."
	// confirmedFile is empty. Its time is the latest at which the volume was seen to be still as the standby has it.
	confirmedFile = "confirmed"
	// outlineFile says how the last sync has left the directory.
	outlineFile = "outline"
	journalPart = "journal."

	// lockWithin is how long a sync that has been called off may take to apply its journal.
	lockWithin = time.Minute
)

var errSyncing = errors.New("a sync of this standby has not ended")

// IsMissing reports whether the directory is known not to exist.
func IsMissing(p Place) bool { return !p.mayExist() }

// Lock opens the directory, and keeps syncs and removals away from it until it is closed. It gives up early once stop is closed.
func Lock(p Place, stop <-chan struct{}) (*fstree.Dir, error) {
	dir, err := p.OpenOrMount()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, missing("does not exist")
	} else if err != nil {
		return nil, err
	}
	if !awaitLock(dir, stop) {
		dir.Close()
		return nil, dir.Fail("lock", "", errSyncing)
	}
	if !p.leadsTo(dir) {
		dir.Close()
		return nil, missing("has been moved or removed")
	}
	return dir, nil
}

func (p Place) leadsTo(dir *fstree.Dir) bool {
	now, err := p.OpenOrMount()
	if err != nil {
		return false
	}
	defer now.Close()
	return now.Same(dir)
}

// CheckOwner fails with ErrOtherVolume if another volume has come to the directory since its owner has.
func CheckOwner(p Place) error {
	_, err := p.checkOwner()
	return err
}

func awaitLock(dir *fstree.Dir, stop <-chan struct{}) bool {
	for since := time.Now(); !dir.TryLock(); {
		select {
		case <-stop:
			return false
		case <-time.After(20 * time.Millisecond):
		}
		if time.Since(since) > lockWithin {
			return false
		}
	}
	return true
}

// StandbyMetadata returns the owner's file, or a refusal unless the directory is a standby that a volume of the owner's epoch may overwrite.
// Its ReadAt is the latest time at which the volume is known to have been as the standby is.
func StandbyMetadata(p Place) (wire.Metadata, error) {
	own, err := Metadata(p)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return own, missing("lacks the standby's metadata file")
	case err != nil:
		return own, err
	case own.MountPoint && !p.IsMountPoint():
		return own, missing("was a mount point, and nothing is mounted there")
	}
	own.ReadAt = p.ownFile().asOf(own)
	return own, checkStandby(own, p.owner.Epoch)
}

func checkStandby(own wire.Metadata, epoch int64) error {
	switch {
	case own.Epoch > epoch:
		return ahead(own, epoch)
	case own.Role != wire.Standby:
		return wire.Refuse(wire.Missing, "%v", anotherCopy(own))
	}
	return nil
}

func (f metadataFile) beside(lastPart string) string {
	return Place{base: f.dir.base, names: append(f.dir.mirror(), f.pv+standbyInfix+lastPart)}.String()
}

// Confirm notes that the volume was still as its standby has it at that time. Nothing is synced, since losing the note only makes the standby look older.
func Confirm(p Place, at time.Time) error {
	file, err := os.OpenFile(p.ownFile().beside(confirmedFile), os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(os.Chtimes(file.Name(), at, at), file.Close())
}

func (f metadataFile) asOf(m wire.Metadata) time.Time {
	if m.Role != wire.Standby || m.Partial() {
		return m.ReadAt
	}
	if info, err := os.Lstat(f.beside(confirmedFile)); err == nil && info.ModTime().After(m.ReadAt) {
		return info.ModTime().UTC()
	}
	return m.ReadAt
}

// forgetStandby removes files that count only for a standby, and that otherwise go with the metadata file.
func (f metadataFile) forgetStandby() {
	_ = os.Remove(f.beside(confirmedFile))
	_ = os.Remove(f.beside(outlineFile))
}

// WriteOutline keeps a note of how a sync has left a standby. One that is cut short must mean nothing to its reader.
func WriteOutline(p Place, text []byte) error {
	file, err := os.OpenFile(p.ownFile().beside(outlineFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Sync(), file.Close())
}

// ReadOutline returns that note, or nothing.
func ReadOutline(p Place) ([]byte, error) {
	text, err := os.ReadFile(p.ownFile().beside(outlineFile))
	return text, unlessMissing(err)
}

// JournalFolder is where a standby keeps the files of a sync until they have been applied.
type JournalFolder struct {
	*fstree.Dir
	prefix string
	of     metadataFile
}

// OpenJournal opens the owner's.
func OpenJournal(p Place) (JournalFolder, error) {
	dir, err := p.ownFile().place().Parent()
	return JournalFolder{Dir: dir, prefix: p.owner.PV + standbyInfix + journalPart, of: p.ownFile()}, err
}

// Path returns where one of the journal's files is.
func (j JournalFolder) Path(name string) string { return j.of.beside(journalPart + name) }

// HasJournal reports whether the owner's journal has any file.
func HasJournal(p Place) bool {
	folder, err := OpenJournal(p)
	if err != nil {
		return false
	}
	defer folder.Close()
	names, _ := folder.List()
	return len(names) > 0
}

// List returns the names of the journal's files, sorted.
func (j JournalFolder) List() (own []string, err error) {
	names, _, err := j.Entries()
	for _, name := range names {
		if rest, ok := strings.CutPrefix(name, j.prefix); ok {
			own = append(own, rest)
		}
	}
	return own, err
}

// Create makes a file that only root can read, since it holds the volume's data.
func (j JournalFolder) Create(name string) (*os.File, error) {
	return j.open(name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
}

// Open opens a file for reading.
func (j JournalFolder) Open(name string) (*os.File, error) { return j.open(name, unix.O_RDONLY) }

func (j JournalFolder) open(name string, flags int) (*os.File, error) {
	fd, err := unix.Openat(j.FD(), j.prefix+name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, j.Fail("open", j.prefix+name, err)
	}
	return os.NewFile(uintptr(fd), "the standby's journal"), nil
}

// Remove removes files, and syncs that.
func (j JournalFolder) Remove(names ...string) error {
	for _, name := range names {
		if err := unlessMissing(j.Unlink(j.prefix + name)); err != nil {
			return err
		}
	}
	return j.Sync()
}
