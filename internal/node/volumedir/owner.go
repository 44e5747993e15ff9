//go:build linux

package volumedir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"local-path-provisioner/internal/api/wire"
)

// ErrOtherVolume is the refusal to remove or move a directory whose metadata names another volume.
var ErrOtherVolume = errors.New(wire.OtherVolume)

// Owner says for whom a directory is removed or moved. The zero Owner is someone at a shell, who is not checked.
type Owner struct {
	// PV is the volume whose directory it is.
	PV string
	// Epoch is that of the copy, as far as the task knows.
	Epoch int64
	// Spare says that the volume's PV names another copy.
	Spare bool
	// Since, for a volume that was made without a metadata file, is when. Files of earlier claims are its predecessors.
	Since time.Time
	// Orphan stands for an admin, who saw the directory when Inspect gave the digest Seen.
	Orphan bool
	Seen   string
}

// For returns the place, to be removed or moved only if its metadata files allow that owner to.
func (p Place) For(owner Owner) Place {
	p.owner = owner
	return p
}

func (p Place) ownFile() metadataFile { return metadataFile{dir: p, pv: p.owner.PV} }

// checkOwner returns the files that go with the directory, or ErrOtherVolume. The controller knows whether the
// volumes that came before this one still need the directory. It may not know of one that came after.
func (p Place) checkOwner() ([]metadataFile, error) {
	if p.owner.PV == "" {
		files, err := p.filesWithin()
		if err == nil && p.owner.Orphan && digest(files) != p.owner.Seen {
			err = fmt.Errorf("%q %w, which has come or gone since the directory was listed", p, ErrOtherVolume)
		}
		return files, err
	}
	if err := p.checkEpoch(); err != nil {
		return nil, err
	}
	files, err := p.overlappingFiles()
	if err != nil {
		return nil, err
	}
	// Without a file that can be read, the volume has no predecessors.
	own, _ := p.ownFile().read()
	for _, file := range files {
		passes := file.pv == p.owner.PV || slices.Contains(own.Predecessors, file.pv) || own.PV == "" && file.before(p.owner.Since)
		if len(file.dir.names) > len(p.names) {
			passes = !file.dir.mayExist()
		}
		if !passes {
			return nil, fmt.Errorf("%q %w, %.100q, by the metadata file %q", p, ErrOtherVolume, file.pv, file.place())
		}
	}
	return slices.DeleteFunc(files, func(file metadataFile) bool { return len(file.dir.names) < len(p.names) }), nil
}

// before reports whether the file's claim is known to be older than a time.
func (f metadataFile) before(since time.Time) bool {
	m, _ := f.read()
	return !m.Claim.Created.IsZero() && m.Claim.Created.Before(since)
}

// Surrender removes the metadata files of a directory that is gone, or that a script is about to remove.
func Surrender(p Place) error {
	files, err := p.checkOwner()
	if err != nil {
		return err
	}
	// The owner's goes last, since it is what allows the others to be removed.
	for _, file := range files {
		if file.pv != p.owner.PV {
			err = errors.Join(err, file.remove())
		}
	}
	if err != nil {
		return err
	}
	return Disown(p)
}

// forget is Surrender for a directory that is gone, and whose path another volume may have taken since.
func (p Place) forget() error {
	err := Surrender(p)
	if errors.Is(err, ErrOtherVolume) {
		return Disown(p)
	}
	return err
}

// Disown removes the owner's metadata file, and leaves the directory to others.
func Disown(p Place) error {
	if p.owner.PV == "" {
		return nil
	}
	if err := p.checkEpoch(); err != nil {
		return err
	}
	return p.ownFile().remove()
}

// Inspection is what the metadata files for a directory, and for those in it, say.
type Inspection struct {
	// Owners is a digest of which volumes have such files, or "" if none has.
	Owners string
	// Last is the file of the last volume that came to the directory itself, or nil.
	Last *wire.Metadata
	// Unreadable is the failure to read a file of the directory itself.
	Unreadable error
	// HoldsVolumes says that the directory has no file, and that one in it has.
	HoldsVolumes bool
}

// Inspect reads the metadata of a directory that has no PV. A file that cannot be read counts only by its name.
func Inspect(p Place) (Inspection, error) {
	files, err := p.filesWithin()
	seen := Inspection{Owners: digest(files)}
	own := slices.DeleteFunc(slices.Clone(files), func(file metadataFile) bool { return len(file.dir.names) > len(p.names) })
	for _, file := range own {
		m, err := file.read()
		m.PV = file.pv
		if err != nil {
			seen.Unreadable = err
		} else if seen.Last == nil || slices.Contains(m.Predecessors, seen.Last.PV) {
			m.ReadAt = file.asOf(m)
			seen.Last = &m
		}
	}
	seen.HoldsVolumes = len(own) == 0 && slices.ContainsFunc(files, func(file metadataFile) bool { return file.dir.mayExist() })
	return seen, err
}

func digest(files []metadataFile) string {
	if len(files) == 0 {
		return ""
	}
	hash := sha256.New()
	for _, file := range files {
		_, _ = fmt.Fprintf(hash, "%q", file.place().names) // A hash does not fail.
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil))
}
