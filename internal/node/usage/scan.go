//go:build linux

package usage

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/quota"
	"local-path-provisioner/internal/node/volumedir"
)

// beingMadeFor is how long after its last try an unfinished volume is no orphan.
const beingMadeFor = time.Hour

// Scan reports the archives of each base, and the topmost directories that neither are nor hold a volume or a base.
func Scan(ctx context.Context, hostRoot string, wanted []wire.Base) wire.Report {
	bases := describeBases(hostRoot, wanted)
	// One base may lie in another, or be another name for it, so the volumes of all count for each.
	s := scanner{taken: newPlaces(), holders: newPlaces()}
	for _, b := range bases {
		s.add(b.local)
		// No pod tells the admin's commands of what a resident helper is making. A failure to read shows in the scan itself.
		unfinished, _ := volumedir.ListUnfinished(b.local, time.Now().Add(-beingMadeFor))
		for _, u := range unfinished {
			s.add(path.Join(b.local, u.Directory))
		}
		for _, v := range b.Volumes {
			s.add(path.Join(b.local, v.Dir))
			if target, err := securejoin.SecureJoin(hostRoot, path.Join(b.Path, v.Dir)); err == nil {
				s.add(target)
			}
		}
	}
	inBackground(func() {
		for _, b := range bases {
			if b.readable() {
				b.fail(s.scanBase(ctx, b))
			}
		}
	})
	return reportOf(bases)
}

// places is a set of directories. It knows one by its inode too, which a bind mount does not change.
type places struct {
	paths  sets.Set[string]
	inodes sets.Set[fstree.FileID]
}

func newPlaces() places { return places{sets.New[string](), sets.New[fstree.FileID]()} }

func (p places) add(dir string) {
	p.paths.Insert(dir)
	if stat := new(unix.Stat_t); unix.Lstat(dir, stat) == nil {
		p.inodes.Insert(fstree.IDOf(stat))
	}
}

func (p places) has(dir string, stat *unix.Stat_t) bool {
	return p.paths.Has(dir) || p.inodes.Has(fstree.IDOf(stat))
}

// scanner knows the volumes and bases, and their ancestors.
type scanner struct{ taken, holders places }

func (s scanner) add(dir string) {
	s.taken.add(dir)
	for dir = path.Dir(dir); !s.holders.paths.Has(dir); dir = path.Dir(dir) {
		s.holders.add(dir)
	}
}

func (s scanner) scanBase(ctx context.Context, b *base) error {
	dir, err := fstree.Open(b.local)
	if err != nil {
		return err
	}
	defer dir.Close()
	return s.scanDir(ctx, b, dir, "")
}

func (s scanner) scanDir(ctx context.Context, b *base, dir *fstree.Dir, relative string) error {
	_, names, err := dir.Entries()
	if err != nil {
		return err
	}
	for _, name := range names {
		err := s.scanEntry(ctx, b, dir, path.Join(relative, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fstree.ErrMount) {
			return err
		}
	}
	return nil
}

func (s scanner) scanEntry(ctx context.Context, b *base, parent *fstree.Dir, relative string) error {
	name, local := path.Base(relative), path.Join(b.local, relative)
	archive := path.Dir(relative) == wire.ArchiveDir
	leadsToAsked := slices.ContainsFunc(b.Only, func(asked string) bool { return strings.HasPrefix(asked, relative+"/") })
	if len(b.Only) > 0 && !leadsToAsked && !slices.Contains(b.Only, relative) {
		return nil
	}
	stat, err := parent.Lstat(name)
	if err != nil {
		return err
	}
	// A path that cannot be a volume's has no metadata.
	var seen volumedir.Inspection
	if s.taken.has(local, &stat) || name == "lost+found" || name == wire.MetadataDir || name == wire.SnapshotStore {
		return nil
	} else if place, err := volumedir.AtOrArchived(b.local, local); err == nil {
		if seen, err = volumedir.Inspect(place); err != nil {
			return err
		}
	}
	folder := relative == wire.ArchiveDir || relative == wire.SnapshotDir || seen.HoldsVolumes && !slices.Contains(b.Only, relative)
	switch holds := s.holders.has(local, &stat); {
	case archive && holds:
		return nil
	case !archive && (holds || folder || leadsToAsked):
		dir, err := parent.ChildOrMount(name)
		if err != nil {
			return err
		}
		defer dir.Close()
		return s.scanDir(ctx, b, dir, relative)
	}
	return b.describeFound(ctx, parent, wire.Found{Dir: relative, Archive: archive}, seen)
}

func (b *base) describeFound(ctx context.Context, parent *fstree.Dir, found wire.Found, seen volumedir.Inspection) error {
	open := parent.Child
	if seen.Last != nil {
		// Any other mount is someone's disk, and no orphan.
		open = parent.ChildOrMount
	}
	dir, err := open(path.Base(found.Dir))
	if err != nil {
		return err
	}
	defer dir.Close()
	if found.Identity, err = volumedir.Identity(dir); err != nil {
		return err
	}
	if path.Dir(found.Dir) == wire.SnapshotDir && (aside.IsOfMove(path.Base(found.Dir)) || !dir.TryLock()) {
		return nil // A helper is reading it, or will.
	}
	size, err := fstree.Measure(ctx, dir)
	if err != nil {
		return err
	}
	limit, err := quota.FindIn(parent, dir)
	if err != nil {
		return err
	}
	found.Bytes, found.Changed, found.Empty, found.LimitID = size.Bytes, size.Changed, size.Inodes == 1, limit.String()
	found.Owners, found.Metadata, found.UnfinishedCopy = seen.Owners, seen.Last, seen.Last != nil && seen.Last.UnfinishedCopy
	if seen.Unreadable != nil {
		found.MetadataError = seen.Unreadable.Error()
	}
	b.report.Found = append(b.report.Found, found)
	return nil
}
