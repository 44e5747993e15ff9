package placement

import (
	"context"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// Room is what a site can take, by the last look at its disks and the allocations of this moment.
type Room struct {
	// Bytes is the size of the largest volume that requireRoom would admit.
	Bytes int64
	// Allocated changes with each volume that comes, grows or goes.
	Allocated float64
	// Outdated says that a volume has gone whose files that look counted as used.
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
	there := sets.New[string]()
	for _, v := range slices.Concat(p.allocated(site, r.Shared)) {
		there.Insert(v.PV)
		room.Allocated += float64(max(v.Bytes, p.growing[v.PV]))
	}
	room.Outdated = !there.HasAll(seen.filled...)
	return room, true
}

// Measure looks at a site's disks now.
func (p *Placer) Measure(ctx context.Context, site Site) error {
	return p.look(ctx, site, site.Node == nil, time.Now()).err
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
	node := v.Node.Name
	if v.Shared {
		node = ""
	}
	seen, fresh := p.prober.since(node, time.Now().Add(-statsLife))
	if base := seen.bases[v.Root()]; fresh && base.TotalBytes > 0 {
		return &base.FreeBytes
	}
	return nil
}
