//go:build linux

package usage

import (
	"context"
	"math/rand/v2"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/quota"
	"local-path-provisioner/internal/node/volumedir"
)

// Survey reports the filesystem of each base and the usage of its volumes. It walks until ctx ends,
// and leaves out the volumes that it could not measure.
func Survey(ctx context.Context, hostRoot string, wanted []wire.Base) wire.Report {
	bases := describeBases(hostRoot, wanted)
	var toWalk []surveyed
	for _, b := range bases {
		if !b.readable() {
			continue
		}
		b.report.Used = map[string]int64{}
		for _, v := range b.Volumes {
			if s := (surveyed{base: b, dir: v.Dir}); v.LimitID == "" || !s.record(quota.Used) {
				toWalk = append(toWalk, s)
			}
		}
	}
	// So that a short budget does not miss the same volumes every time.
	rand.Shuffle(len(toWalk), func(i, j int) { toWalk[i], toWalk[j] = toWalk[j], toWalk[i] })
	inBackground(func() {
		for _, s := range toWalk {
			if ctx.Err() != nil {
				return
			}
			s.record(func(_, dir *fstree.Dir) (int64, bool) {
				size, err := fstree.Measure(ctx, dir)
				return size.Bytes, err == nil
			})
		}
	})
	return reportOf(bases)
}

type surveyed struct {
	base *base
	dir  string
}

func (s surveyed) record(measure func(parent, dir *fstree.Dir) (int64, bool)) bool {
	place, err := volumedir.AtOrArchived(s.base.local, s.base.local+"/"+s.dir)
	if err != nil {
		return false
	}
	parent, err := place.Parent()
	if err != nil {
		return false
	}
	defer parent.Close()
	dir, err := parent.ChildOrMount(place.Name())
	if err != nil {
		return false
	}
	defer dir.Close()
	bytes, ok := measure(parent, dir)
	if ok {
		s.base.report.Used[s.dir] = bytes
	}
	return ok
}
