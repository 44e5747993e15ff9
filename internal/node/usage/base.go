//go:build linux

// Package usage measures volumes and their disks, and finds directories that belong to no volume. It only reads.
package usage

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"runtime"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/quota"
)

// base is a base directory as seen from a helper, and what is known of it so far.
type base struct {
	wire.Base
	// local is where it lies below the node's root, with its symlinks resolved as on the node.
	local  string
	report wire.BaseReport
}

func describeBases(hostRoot string, wanted []wire.Base) []*base {
	bases := make([]*base, len(wanted))
	for i, w := range wanted {
		bases[i] = &base{Base: w, report: wire.BaseReport{Path: w.Path}}
		bases[i].fail(bases[i].describe(hostRoot))
	}
	return bases
}

func reportOf(bases []*base) wire.Report {
	report := wire.Report{Bases: make([]wire.BaseReport, len(bases))}
	for i, b := range bases {
		report.Bases[i] = b.report
	}
	return report
}

func (b *base) fail(err error) {
	if err != nil {
		b.report.Error = err.Error()
	}
}

func (b *base) readable() bool { return !b.report.Missing && b.report.Error == "" }

func (b *base) describe(hostRoot string) (err error) {
	if b.local, err = securejoin.SecureJoin(hostRoot, b.Path); err != nil {
		return err
	}
	nearest := b.local
	dir, err := fstree.Open(nearest)
	for errors.Is(err, fs.ErrNotExist) && nearest != path.Clean(hostRoot) {
		b.report.Missing = true
		nearest = path.Dir(nearest)
		dir, err = fstree.Open(nearest)
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	var disk unix.Statfs_t
	if err := unix.Fstatfs(dir.FD(), &disk); err != nil {
		return dir.Fail("stat the filesystem of", "", err)
	}
	b.report.TotalBytes = int64(disk.Blocks) * int64(disk.Frsize) //nolint:unconvert // The width differs between architectures.
	b.report.FreeBytes = int64(disk.Bavail) * int64(disk.Frsize)  //nolint:unconvert // The width differs between architectures.
	b.report.TotalInodes, b.report.FreeInodes = int64(disk.Files), int64(disk.Ffree)
	b.report.SizeLimits = quota.Obstacle(dir)
	b.report.Compresses, b.report.HasSnapshots = dir.Compresses(), b.hasSnapshots()
	b.report.Changes = detectionOf(changes.Expect(dir))
	b.report.Filesystem, err = filesystemOf(dir)
	return err
}

func detectionOf(signs changes.Signs) wire.Detection {
	switch {
	case signs.Extents:
		return wire.ByExtents
	case signs.Times:
		return wire.ByTimes
	}
	return wire.ByContent
}

// FreeBytes returns the free space of a directory's disk, or nil if that is unknown.
func FreeBytes(dir string) *int64 {
	b := base{Base: wire.Base{Path: dir}}
	if b.describe("/") != nil || b.report.TotalBytes == 0 {
		return nil
	}
	return &b.report.FreeBytes
}

func filesystemOf(dir *fstree.Dir) (string, error) {
	if id, err := quota.BtrfsUUID(dir); err == nil {
		return id.String(), nil
	}
	stat, err := dir.Stat()
	return fmt.Sprintf("device-%d", stat.Dev), err
}

// inBackground runs work on a thread of its own that yields the CPU and the disk to workloads.
func inBackground(work func()) {
	// The lowest of the best-effort class. The idle class could wait for ever on a busy disk.
	const whoProcess, lowestIO, lowestCPU = 1, 2<<13 | 7, 19
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // Never unlocked, so the thread ends with its priority.
		// Where a sandbox refuses these, the figures are as good.
		_ = unix.Setpriority(unix.PRIO_PROCESS, 0, lowestCPU)
		_, _, _ = unix.Syscall(unix.SYS_IOPRIO_SET, whoProcess, 0, lowestIO)
		work()
	}()
	<-done
}
