//go:build linux

package fstree

import (
	"context"
	"errors"
	"io/fs"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// StatBlockBytes is the unit in which stat gives the space that a file takes.
const StatBlockBytes = 512

// Size is what a directory and everything in it take.
type Size struct {
	// Bytes is the space on disk, in which a file with several links counts once.
	Bytes int64
	// FileBytes is the part of Bytes that is not in directories.
	FileBytes int64
	// Padding is the part of FileBytes that exceeds the files' lengths, and so depends on the filesystem.
	Padding int64
	// Lengths is the sum of the files' lengths, holes included. It stops growing before it would overflow.
	Lengths int64
	Inodes  int64
	// Names counts the entries below the directory, so a file with several links counts for each.
	Names int64
	// Changed is the last change of any file's content or metadata.
	Changed time.Time
	Stamp   Stamp
}

// Measure walks dir, passing over mounts and whatever vanishes meanwhile.
func Measure(ctx context.Context, dir *Dir) (Size, error) {
	return measure(dir, &meter{stop: ctx.Err})
}

// MeasureCounting is Measure that keeps Size.Names in names while it walks.
func MeasureCounting(ctx context.Context, dir *Dir, names *atomic.Int64) (Size, error) {
	return measure(dir, &meter{stop: ctx.Err, progress: names})
}

// MeasureEach is Measure that also shows each file to a function, under one of its names.
func MeasureEach(ctx context.Context, dir *Dir, file func(*unix.Stat_t)) (Size, error) {
	return measure(dir, &meter{stop: ctx.Err, onFile: func(_ *Dir, _ string, stat *unix.Stat_t) { file(stat) }})
}

func measure(dir *Dir, m *meter) (Size, error) {
	m.linked = IDSet{}
	if err := Walk(dir, m); err != nil {
		return Size{}, err
	}
	err := m.Leave(nil, dir)
	return m.Size, err
}

type meter struct {
	Size
	stop   func() error
	linked IDSet
	// progress and onFile may be nil.
	progress *atomic.Int64
	onFile   func(dir *Dir, name string, stat *unix.Stat_t)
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
		m.addName()
		m.Stamp += StampOf(&stat)
		if stat.Nlink > 1 {
			first := m.linked.Add(IDOf(&stat))
			if !first {
				continue
			}
		}
		m.addFile(&stat)
		if m.onFile != nil {
			m.onFile(dir, name, &stat)
		}
	}
	return nil
}

func (m *meter) addName() {
	m.Names++
	if m.progress != nil {
		m.progress.Store(m.Names)
	}
}

func (m *meter) addFile(stat *unix.Stat_t) {
	const mostLengths = 1 << 60
	m.add(stat)
	allocated := stat.Blocks * StatBlockBytes
	m.FileBytes += allocated
	m.Padding += max(0, allocated-stat.Size)
	m.Lengths += min(stat.Size, mostLengths-m.Lengths)
}

func (m *meter) Enter(parent *Dir, name string) (*Dir, error) {
	if err := m.stop(); err != nil {
		return nil, err
	}
	m.addName()
	dir, err := parent.Child(name)
	if errors.Is(err, ErrMount) {
		return nil, nil
	}
	return dir, err
}

func (m *meter) Leave(_, dir *Dir) error {
	stat, err := dir.Stat()
	m.add(&stat)
	m.Stamp += StampOf(&stat)
	return err
}

func (m *meter) add(stat *unix.Stat_t) {
	m.Inodes++
	m.Bytes += stat.Blocks * StatBlockBytes
	if changed := time.Unix(stat.Ctim.Unix()).UTC(); changed.After(m.Changed) {
		m.Changed = changed
	}
}
