//go:build linux

package usage

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"local-path-provisioner/internal/api/wire"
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
			if report.Bases[i] = b.report; b.readable() {
				late := make(chan struct{})
				defer context.AfterFunc(ctx, func() { time.AfterFunc(stopWithin, func() { close(late) }) })()
				report.Bases[i].Used, _ = unlessHung("walk "+w.Path, late, func() map[string]int64 { return b.measure(ctx) })
			}
		})
	}
	bases.Wait()
	return report
}

func (b *base) measure(ctx context.Context) map[string]int64 {
	b.report.Used = map[string]int64{}
	var toWalk []surveyed
	for _, v := range b.Volumes {
		if s := (surveyed{base: b, dir: v.Dir}); v.LimitID == "" || !s.record(quota.Used) {
			toWalk = append(toWalk, s)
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
	return b.report.Used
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
