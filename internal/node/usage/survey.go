//go:build linux

package usage

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/quota"
	"local-path-provisioner/internal/node/volumedir"
)

const (
	// answerWithin leaves a disk the time to spin up.
	answerWithin = 10 * time.Second
	// stopWithin is how long a walk may outlast its budget.
	stopWithin = time.Second
)

// Survey reports the filesystem of each base and the usage of its volumes. It walks until ctx ends,
// and leaves out the volumes that it could not measure. A disk that hangs costs only its own figures.
func Survey(ctx context.Context, hostRoot string, wanted []wire.Base) wire.Report {
	silent, stopWaiting := context.WithTimeout(context.Background(), answerWithin)
	defer stopWaiting()
	report := wire.Report{Bases: make([]wire.BaseReport, len(wanted))}
	var bases sync.WaitGroup
	for i, w := range wanted {
		bases.Go(func() {
			b, ok := unlessHung("describe "+w.Path, silent.Done(), func() *base { return describeBases(hostRoot, []wire.Base{w})[0] })
			if !ok {
				report.Bases[i] = wire.BaseReport{Path: w.Path, Error: "its disk does not answer"}
				return
			}
			report.Bases[i] = b.report
			if b.readable() {
				late := make(chan struct{})
				defer context.AfterFunc(ctx, func() { time.AfterFunc(stopWithin, func() { close(late) }) })()
				sizes, _ := unlessHung("walk "+w.Path, late, func() volumeSizes { return b.measure(ctx) })
				report.Bases[i].Used, report.Bases[i].Apparent, report.Bases[i].AsideBytes = sizes.used, sizes.apparent, sizes.aside
				report.Bases[i].Inodes = sizes.inodes
			}
		})
	}
	bases.Wait()
	return report
}

// volumeSizes are the figures of wire.BaseReport that take a walk.
type volumeSizes struct {
	used, apparent, inodes map[string]int64
	aside                  int64
}

func (b *base) measure(ctx context.Context) volumeSizes {
	sizes := volumeSizes{used: map[string]int64{}, apparent: map[string]int64{}, inodes: map[string]int64{}}
	// A limit's count is of compressed bytes, so such a volume is walked too, if time is left.
	var unknown, compressed []string
	for _, v := range b.Volumes {
		if v.LimitID != "" {
			b.withVolume(v.Dir, func(parent, dir *fstree.Dir) {
				if bytes, ok := quota.Used(parent, dir); ok {
					sizes.used[v.Dir] = bytes
					if dir.Compresses() {
						compressed = append(compressed, v.Dir)
					}
				}
			})
		}
		if _, known := sizes.used[v.Dir]; !known {
			unknown = append(unknown, v.Dir)
		}
	}
	inBackground(func() {
		for _, name := range slices.Concat(shuffled(unknown), shuffled(compressed)) {
			if ctx.Err() != nil {
				return
			}
			b.withVolume(name, func(_, dir *fstree.Dir) { sizes.walk(ctx, name, dir) })
		}
		if len(b.Volumes) > 0 {
			sizes.aside = aside.Bytes(ctx, b.local)
		}
	})
	return sizes
}

// shuffled keeps a short budget from missing the same volumes every time.
func shuffled(names []string) []string {
	rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	return names
}

func (s volumeSizes) walk(ctx context.Context, name string, dir *fstree.Dir) {
	if !dir.Compresses() {
		if size, err := fstree.Measure(ctx, dir); err == nil {
			s.used[name], s.inodes[name] = size.Bytes, size.Inodes
		}
		return
	}
	size, apparent, err := fstree.MeasureApparent(ctx, dir)
	if err != nil {
		return
	}
	s.apparent[name], s.inodes[name] = apparent, size.Inodes
	if _, counted := s.used[name]; !counted {
		s.used[name] = size.Bytes
	}
}

// withVolume does nothing for a volume that cannot be opened.
func (b *base) withVolume(name string, use func(parent, dir *fstree.Dir)) {
	place, err := volumedir.AtOrArchived(b.local, b.local+"/"+name)
	if err != nil {
		return
	}
	parent, err := place.Parent()
	if err != nil {
		return
	}
	defer parent.Close()
	dir, err := parent.ChildOrMount(place.Name())
	if err != nil {
		return
	}
	defer dir.Close()
	use(parent, dir)
}
