//go:build linux

package fstree

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"
)

const statBlockBytes = 512

// Size is what a directory and everything in it take.
type Size struct {
	// Bytes is the space on disk, in which a file with several links counts once.
	Bytes int64
	// FileBytes is the part of Bytes that is not in directories.
	FileBytes int64
	Inodes    int64
	// Changed is the last change of any file's content or metadata.
	Changed time.Time
	// Stamp is the sum of all such times. It also shows a change where a file's time is in the future.
	Stamp uint64
}

// Measure walks dir, passing over mounts and whatever vanishes meanwhile.
func Measure(ctx context.Context, dir *Dir) (Size, error) {
	m := meter{stop: ctx.Err, linked: map[FileID]bool{}}
	if err := Walk(dir, &m); err != nil {
		return Size{}, err
	}
	err := m.Leave(nil, dir)
	return m.Size, err
}

type meter struct {
	Size
	stop   func() error
	linked map[FileID]bool
}

func (m *meter) Files(dir *Dir, names []string) error {
	for _, name := range names {
		if err := m.stop(); err != nil {
			return err
		}
		stat, err := dir.Lstat(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if stat.Nlink > 1 {
			if m.linked[IDOf(&stat)] {
				continue
			}
			m.linked[IDOf(&stat)] = true
		}
		m.add(&stat)
		m.FileBytes += stat.Blocks * statBlockBytes
	}
	return nil
}

func (m *meter) Enter(parent *Dir, name string) (*Dir, error) {
	if err := m.stop(); err != nil {
		return nil, err
	}
	dir, err := parent.Child(name)
	if errors.Is(err, ErrMount) {
		return nil, nil
	}
	return dir, err
}

func (m *meter) Leave(_, dir *Dir) error {
	stat, err := dir.Stat()
	m.add(&stat)
	return err
}

func (m *meter) add(stat *unix.Stat_t) {
	m.Inodes++
	m.Stamp += uint64(stat.Ctim.Nano())
	m.Bytes += stat.Blocks * statBlockBytes
	if changed := time.Unix(stat.Ctim.Unix()).UTC(); changed.After(m.Changed) {
		m.Changed = changed
	}
}
