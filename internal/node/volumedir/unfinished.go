//go:build linux

package volumedir

import (
	"encoding/json"
	"errors"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

// unfinishedSuffix ends the name of a wire.Unfinished. These files lie directly in the metadata folder, so that listing them
// opens no volume's folder, and so that a volume without a metadata file has one too.
const unfinishedSuffix = ".unfinished"

func unfinishedFile(u wire.Unfinished) Place {
	return Place{base: u.Base, names: []string{wire.MetadataDir, path.Base(u.ID) + unfinishedSuffix}}
}

func (p Place) isUnfinishedFile() bool { return len(p.names) == 2 && p.names[0] == wire.MetadataDir }

// MarkUnfinished writes the file, unless an earlier try has. A helper that may not write to the base goes on without it.
func MarkUnfinished(u wire.Unfinished) error {
	at := unfinishedFile(u)
	content, err := json.Marshal(u)
	if err != nil {
		return err
	}
	err = at.WithParent(func(folder *fstree.Dir) error {
		// Each try writes the same bytes, so the file is never cut back to nothing.
		fd, err := unix.Openat(folder.FD(), at.Name(), unix.O_WRONLY|unix.O_CREAT|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o644)
		if err == nil {
			file := os.NewFile(uintptr(fd), at.Name())
			_, err = file.Write(content)
			err = errors.Join(err, file.Sync(), file.Close())
		}
		return folder.Fail("write", at.Name(), err)
	})
	return unlessDenied(err)
}

// UnmarkUnfinished removes the file. It needs no free space.
func UnmarkUnfinished(u wire.Unfinished) error {
	at := unfinishedFile(u)
	folder, err := at.Parent()
	if err != nil {
		return unlessMissing(err)
	}
	defer folder.Close()
	return errors.Join(unlessDenied(folder.Unlink(at.Name())), at.prune())
}

// ListUnfinished returns a base's files that were written after a time.
func ListUnfinished(base string, after time.Time) (found []wire.Unfinished, err error) {
	entries, err := os.ReadDir(path.Join(base, wire.MetadataDir))
	for _, entry := range entries {
		id, ok := strings.CutSuffix(entry.Name(), unfinishedSuffix)
		if !ok || !entry.Type().IsRegular() {
			continue
		}
		info, statErr := entry.Info()
		if statErr != nil || info.Size() > maxMetadataBytes || !info.ModTime().After(after) {
			continue
		}
		content, readErr := os.ReadFile(path.Join(base, wire.MetadataDir, entry.Name()))
		if readErr != nil {
			continue
		}
		var u wire.Unfinished
		// A file that is not whole is being written, or its writer was killed and so made no directory.
		if json.Unmarshal(content, &u) != nil && time.Since(info.ModTime()) < time.Minute {
			continue
		}
		u.Base, u.ID = base, id
		found = append(found, u)
	}
	return found, unlessMissing(err)
}
