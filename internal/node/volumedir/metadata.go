//go:build linux

package volumedir

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

const (
	metadataSuffix   = ".json"
	maxMetadataBytes = 1 << 20
)

// metadataFile is one volume's file for one directory. The metadata folder mirrors the base's tree, so the
// volumes in and around a directory are found without a search. With a file for each volume, sharers need no lock.
type metadataFile struct {
	dir Place
	pv  string
}

// mirror returns the names that lead from the base to the folder of the place's metadata files.
func (p Place) mirror() []string { return slices.Concat([]string{wire.MetadataDir}, p.names) }

func (f metadataFile) place() Place {
	return Place{base: f.dir.base, names: append(f.dir.mirror(), f.pv+metadataSuffix)}
}

// listMirror returns the files for exactly this directory, and the names below which there may be more.
func (p Place) listMirror() (files []metadataFile, below []string, err error) {
	folder, depth, err := p.reach(p.mirror())
	if err != nil {
		return nil, nil, unlessMissing(err)
	}
	defer folder.Close()
	if depth < len(p.mirror()) {
		return nil, nil, nil
	}
	names, below, err := folder.Entries()
	for _, name := range names {
		if pv, ok := strings.CutSuffix(name, metadataSuffix); ok {
			files = append(files, metadataFile{dir: Place{base: p.base, names: p.names}, pv: pv})
		}
	}
	return files, below, unlessMissing(err)
}

// filesWithin returns the files for the directory and for those in it.
func (p Place) filesWithin() ([]metadataFile, error) {
	files, below, err := p.listMirror()
	if err != nil {
		return nil, err
	}
	for _, name := range below {
		inner, err := Place{base: p.base, names: slices.Concat(p.names, []string{name})}.filesWithin()
		if err != nil {
			return nil, err
		}
		files = append(files, inner...)
	}
	return files, nil
}

// overlappingFiles returns the files for the directory, for those in it and for those above it.
func (p Place) overlappingFiles() ([]metadataFile, error) {
	files, err := p.filesWithin()
	for depth := 1; depth < len(p.names) && err == nil; depth++ {
		var outer []metadataFile
		outer, _, err = Place{base: p.base, names: p.names[:depth]}.listMirror()
		files = append(files, outer...)
	}
	return files, err
}

func (f metadataFile) open(flags int) (*os.File, error) {
	folder, err := f.place().Parent()
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	fd, err := folder.OpenEntry(f.place().Name(), flags|unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), f.place().String()), nil
}

func (f metadataFile) read() (wire.Metadata, error) {
	var m wire.Metadata
	file, err := f.open(unix.O_RDONLY)
	if err != nil {
		return m, err
	}
	defer file.Close()
	err = DecodeJSON(io.LimitReader(file, maxMetadataBytes), &m)
	if err == nil && m.Version != wire.MetadataVersion {
		err = fmt.Errorf("it has version %d, and this release knows version %d", m.Version, wire.MetadataVersion)
	}
	if err != nil {
		return wire.Metadata{}, fmt.Errorf("read the metadata file %q: %w", f.place(), err)
	}
	return m, nil
}

// DecodeJSON reads a file that an admin may have saved with any editor.
func DecodeJSON(from io.Reader, into any) error {
	return json.NewDecoder(transform.NewReader(from, unicode.BOMOverride(transform.Nop))).Decode(into)
}

// write replaces the file in one step.
func (f metadataFile) write(m wire.Metadata) error {
	content, err := json.MarshalIndent(f.complete(m), "", "  ")
	if err != nil {
		return err
	}
	return f.put(func(folder *fstree.Dir, name string) error {
		// The name is random because two helpers of one volume may overlap.
		temporary := f.pv + "." + rand.Text() + ".tmp"
		fd, err := unix.Openat(folder.FD(), temporary, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(fd), temporary)
		_, err = file.Write(append(content, '\n'))
		if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
			err = unix.Renameat(folder.FD(), temporary, folder.FD(), name)
		}
		if err != nil {
			_ = folder.Unlink(temporary) // The first failure is the one to tell.
		}
		return err
	})
}

// rewrite is write for a file that exists. On a full disk it overwrites the file in the block that it has.
func (f metadataFile) rewrite(m wire.Metadata) error {
	err := f.write(m)
	if isFull(err) && f.overwrite(m) == nil {
		return nil
	}
	return err
}

// overwrite leaves out the indentation, which makes way for more keys, and pads the text to the file's length.
func (f metadataFile) overwrite(m wire.Metadata) error {
	content, err := json.Marshal(f.complete(m))
	if err != nil {
		return err
	}
	file, err := f.open(unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if padding := int(info.Size()) - len(content); padding > 0 {
		content = append(content, bytes.Repeat([]byte{' '}, padding)...)
	} else if _, err := file.WriteAt(bytes.Repeat([]byte{' '}, -padding), info.Size()); err != nil {
		// Growing comes first, so that a failure leaves the old text whole.
		return err
	}
	if _, err := file.WriteAt(content, 0); err != nil {
		return err
	}
	return file.Sync()
}

func (f metadataFile) complete(m wire.Metadata) wire.Metadata {
	m.Version, m.Directory, m.PV = wire.MetadataVersion, path.Join(f.dir.names...), f.pv
	return m
}

// renameFrom makes the file out of another, which takes no new block or inode.
func (f metadataFile) renameFrom(old metadataFile) error {
	source, err := old.place().Parent()
	if err != nil {
		return err
	}
	defer source.Close()
	return f.put(func(folder *fstree.Dir, name string) error {
		return unix.Renameat(source.FD(), old.place().Name(), folder.FD(), name)
	})
}

// put has create make the file in its folder, and leaves no empty folder if that fails.
func (f metadataFile) put(create func(folder *fstree.Dir, name string) error) error {
	at := f.place()
	err := at.WithParent(func(folder *fstree.Dir) error {
		return folder.Fail("write the metadata file", at.Name(), create(folder, at.Name()))
	})
	if err != nil {
		return errors.Join(err, at.prune())
	}
	return nil
}

// remove also takes what a killed writer left, a standby's files, and the folders that become empty. It needs no free space.
// A file that this helper may not remove stays, since it must not hold up a volume whose data is gone.
func (f metadataFile) remove() error {
	at := f.place()
	folder, err := at.Parent()
	if err != nil {
		return errors.Join(unlessMissing(err), at.prune())
	}
	defer folder.Close()
	names, _, err := folder.Entries()
	for _, name := range names {
		if name == at.Name() || strings.HasPrefix(name, f.pv+".") && strings.HasSuffix(name, ".tmp") || strings.HasPrefix(name, f.pv+standbyInfix) {
			err = errors.Join(err, unlessDenied(folder.Unlink(name)))
		}
	}
	return errors.Join(unlessMissing(err), folder.Sync(), at.prune())
}
