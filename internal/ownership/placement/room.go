package placement

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// Room is what a site can take, by the last look at its disks and the allocations of this moment.
type Room struct {
	// Bytes is the size of the largest volume that requireRoom would admit.
	Bytes int64
	// Allocated changes with each volume that comes, grows or goes.
	Allocated float64
	// Outdated says that a volume has gone whose files that look counted as used, or that a disk could not be read.
	Outdated bool
}

// Room runs no probe. It reports false if no look has shown the site's disks. A site without a node is a shared filesystem.
func (p *Placer) Room(site Site, choices volume.Choices) (Room, bool) {
	r := Request{Shared: site.Node == nil, Choices: choices}
	r.RequireRoom = true
	seen, ok := p.prober.since(site.nodeName(), time.Time{})
	if !ok || !sets.KeySet(seen.bases).HasAll(site.Bases...) {
		return Room{}, false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	var room Room
	if best := p.best(r, []Site{site}, []diskStats{seen}); best.unknown == nil && !best.missing {
		room.Bytes = int64(min(max(best.available, 0), math.MaxInt64/2))
	}
	if most := p.tooTight[site.nodeName()]; most != nil {
		room.Bytes = min(room.Bytes, *most)
	}
	there := sets.New[string]()
	for _, v := range p.counted(site, r) {
		there.Insert(v.PV)
		room.Allocated += float64(v.Bytes)
	}
	room.Outdated = !there.HasAll(seen.filled...) || seen.unreadable(site) != nil
	return room, true
}

// LookedAt returns when the disks of a node, or the shared filesystems for "", were last looked at. It is the zero time if they never were.
func (p *Placer) LookedAt(node string) time.Time {
	seen, _ := p.prober.since(node, time.Time{})
	return seen.at
}

// LargestDisk returns the size of the largest filesystem that the last look has shown for a site's bases, or 0.
func (p *Placer) LargestDisk(site Site) (bytes int64) {
	seen, _ := p.prober.since(site.nodeName(), time.Time{})
	for _, base := range site.Bases {
		bytes = max(bytes, seen.bases[base].TotalBytes)
	}
	return bytes
}

// Measure looks at a site's disks now.
func (p *Placer) Measure(ctx context.Context, site Site) error {
	seen := p.look(ctx, site, site.Node == nil, time.Now())
	return cmp.Or(seen.err, seen.unreadable(site))
}

func (s diskStats) unreadable(site Site) error {
	for _, base := range site.Bases {
		if cause := s.bases[base].Error; cause != "" {
			return fmt.Errorf("cannot learn the free space of %s: %s", base, cause)
		}
	}
	return nil
}

// Surveyed takes what a survey of a node, or of the shared filesystems for "", that began at a time has found.
func (p *Placer) Surveyed(node string, began time.Time, reports []wire.BaseReport, volumes []volume.Volume) {
	p.prober.keep(node, statsOf(began, reports, slices.DeleteFunc(slices.Clone(volumes), volume.Volume.IsArchive)))
}

// Listen has a function, which must be quick, told of each new look at a node's disks, and of each request that did not fit there.
func (p *Placer) Listen(listen func(node string, refused bool)) {
	p.prober.mu.Lock()
	defer p.prober.mu.Unlock()
	p.prober.listen = listen
}

// Free returns the free bytes of a volume's disk if a recent look has shown them, and else nil.
func (p *Placer) Free(v volume.Volume) *int64 {
	seen, fresh := p.prober.since(keyOf(v), time.Now().Add(-statsLife))
	if base := seen.bases[v.Root()]; fresh && base.TotalBytes > 0 {
		return &base.FreeBytes
	}
	return nil
}

// CheckRoomFor holds those copies of volumes that have requireRoom to what a new volume would need: space that is neither used nor allocated.
// A node that is nil has gone meanwhile, and passes.
func (p *Placer) CheckRoomFor(ctx context.Context, node *corev1.Node, copies []volume.Volume) error {
	needed := map[string]int64{}
	for _, v := range copies {
		if !v.RequireRoom || node == nil {
			continue
		}
		needed[v.Base] += v.Bytes
		choice, err := p.Place(ctx, Request{Sites: []Site{{Node: node, Bases: []string{v.Base}}}, Bytes: needed[v.Base], Choices: v.Choices})
		if err != nil {
			return fmt.Errorf("claim %s: %w", v.Claim, err)
		}
		choice.Done()
	}
	return nil
}
