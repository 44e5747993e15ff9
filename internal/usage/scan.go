//go:build linux

package usage

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"local-path-provisioner/internal/nodework"
	"local-path-provisioner/internal/quota"
	"local-path-provisioner/internal/tree"
)

// Scan reports the archives of each base, and the topmost directories that neither are nor hold a volume or a base.
func Scan(ctx context.Context, hostRoot string, wanted []nodework.Base) nodework.Report {
	bases := describeBases(hostRoot, wanted)
	// One base may lie in another, or be a symlink to it, so the volumes of all count for each.
	s := scanner{taken: map[string]bool{}, holders: map[string]bool{}}
	for _, b := range bases {
		s.add(b.local)
		for _, v := range b.Volumes {
			s.add(path.Join(b.local, v.Dir))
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

// scanner knows the volumes and bases, and their ancestors, by their paths in the helper.
type scanner struct{ taken, holders map[string]bool }

func (s scanner) add(dir string) {
	s.taken[dir] = true
	for dir = path.Dir(dir); !s.holders[dir]; dir = path.Dir(dir) {
		s.holders[dir] = true
	}
}

func (s scanner) scanBase(ctx context.Context, b *base) error {
	dir, err := tree.Open(b.local)
	if err != nil {
		return err
	}
	defer dir.Close()
	return s.scanDir(ctx, b, dir, "")
}

func (s scanner) scanDir(ctx context.Context, b *base, dir *tree.Dir, relative string) error {
	names, err := dir.Subdirectories()
	if err != nil {
		return err
	}
	for _, name := range names {
		err := s.scanEntry(ctx, b, dir, path.Join(relative, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, tree.ErrMount) {
			return err
		}
	}
	return nil
}

func (s scanner) scanEntry(ctx context.Context, b *base, parent *tree.Dir, relative string) error {
	name, local := path.Base(relative), path.Join(b.local, relative)
	archive := path.Dir(relative) == nodework.ArchiveDir
	leadsToAsked := slices.ContainsFunc(b.Only, func(asked string) bool { return strings.HasPrefix(asked, relative+"/") })
	switch {
	case len(b.Only) > 0 && !leadsToAsked && !slices.Contains(b.Only, relative):
		return nil
	case !archive && (s.taken[local] || name == "lost+found"):
		return nil
	case !archive && (s.holders[local] || relative == nodework.ArchiveDir || leadsToAsked):
		dir, err := parent.ChildOrMount(name)
		if err != nil {
			return err
		}
		defer dir.Close()
		return s.scanDir(ctx, b, dir, relative)
	}
	dir, err := parent.Child(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	size, err := Measure(ctx, dir)
	if err != nil {
		return err
	}
	limit, err := quota.FindIn(parent, dir)
	if err != nil {
		return err
	}
	b.report.Found = append(b.report.Found,
		nodework.Found{Dir: relative, Archive: archive, Bytes: size.Bytes, Changed: size.Changed, LimitID: limit.String()})
	return nil
}
