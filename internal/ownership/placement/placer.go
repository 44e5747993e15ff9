package placement

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
)

// nodesCompared bounds the probes that one claim of an Immediate class starts in a large cluster.
const nodesCompared = 16

// Allocations tells which volumes are on a node, or on shared filesystems for nil, and which are on their way.
type Allocations interface {
	Allocated(node *corev1.Node) (stored, coming []volume.Volume)
}

// Request asks for a place among some sites.
type Request struct {
	Sites  []Site
	Shared bool
	PV     string
	Bytes  int64
	volume.Choices
	// With are the volumes, by PV and Bytes, that the same pod is still to get. It counts only with RequireRoom.
	With []volume.Volume
}

// NoSpaceError says that a request fits nowhere.
type NoSpaceError struct {
	where             string
	wanted, available float64
}

func (n *NoSpaceError) Error() string {
	size := func(bytes float64) string { return humanize.IBytes(uint64(max(0, bytes))) }
	return fmt.Sprintf("no room for %s: %s has %s that is neither used nor allocated, which is %s too little",
		size(n.wanted), n.where, size(n.available), size(n.wanted-n.available))
}

// Placer is safe for use by many goroutines.
type Placer struct {
	allocations Allocations
	prober      prober
	log         logrus.FieldLogger

	// mu makes counting the free space and allocating it one step.
	mu sync.Mutex
	// growing holds the new sizes of volumes whose PVs may not show them yet.
	growing map[string]growth
	// promised has the places that are kept for claims, by their PVs' names, and tooTight the most that a node says it can take.
	promised map[string]*volume.Volume
	tooTight map[string]*int64
}

type growth struct {
	volume volume.Volume
	bytes  int64
}

// New returns a placer that learns of free space through the runner.
func New(allocations Allocations, runner task.Runner, log logrus.FieldLogger) *Placer {
	return &Placer{
		allocations: allocations, log: log, growing: map[string]growth{}, promised: map[string]*volume.Volume{}, tooTight: map[string]*int64{},
		prober: prober{runner: runner, probing: map[string]chan struct{}{}, stats: map[string]diskStats{}},
	}
}

// Choice is where a new volume is to go.
type Choice struct {
	Node *corev1.Node
	Base string
	// Done must be called once the volume is reserved, or will not be. Other choices wait for it, so that they count the volume.
	Done func()
}

// Place chooses the base that suits the request best.
func (p *Placer) Place(ctx context.Context, r Request) (Choice, error) {
	if only := r.Sites[0]; len(r.Sites) == 1 && len(only.Bases) == 1 && !r.RequireRoom {
		return Choice{Node: only.Node, Base: only.Bases[0], Done: func() {}}, nil
	}
	var refusal error
	for sites := range slices.Chunk(p.seenFirst(r.Sites), nodesCompared) {
		stats := p.lookAt(ctx, sites, r.Shared)
		p.mu.Lock()
		best := p.best(r, sites, stats)
		if refusal = best.refusal(r); refusal == nil {
			refusal = p.keepRoom(r, best, stats)
		}
		if refusal == nil {
			if best.unknown != nil {
				p.log.WithError(best.unknown).Warn("Choosing the base path with the fewest bytes allocated")
			}
			return Choice{Node: best.site.Node, Base: best.base, Done: p.mu.Unlock}, nil
		}
		p.mu.Unlock()
		p.prober.announce(best.site.key(r.Shared), true)
	}
	return Choice{}, refusal
}

// Grow allocates more bytes to a volume if its base has them available, until Settle.
func (p *Placer) Grow(ctx context.Context, v volume.Volume, node *corev1.Node, bytes int64) error {
	sites := []Site{{Node: node, Bases: []string{v.Root()}}}
	stats := p.lookAt(ctx, sites, v.Shared)
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.growing, v.PV)
	r := Request{Shared: v.Shared, Bytes: bytes - v.Bytes, Choices: volume.Choices{RequireRoom: true}}
	if err := p.best(r, sites, stats).refusal(r); err != nil {
		return err
	}
	p.growing[v.PV] = growth{v.On(node), bytes}
	return nil
}

// Settle ends Grow's allocation, once the PV shows the new size or will not get it.
func (p *Placer) Settle(pv string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if grown, ok := p.growing[pv]; ok {
		delete(p.growing, pv)
		p.Freed(grown.volume)
	}
}

// Freed tells the listener that an allocation has ended which no PV showed.
func (p *Placer) Freed(v volume.Volume) { p.prober.announce(keyOf(v), false) }

func keyOf(v volume.Volume) string {
	if v.Shared {
		return ""
	}
	return v.Node.Name
}

// Outdate is for a node, or for the shared filesystems for "", whose free space has changed by other means than an allocation.
func (p *Placer) Outdate(node string) {
	p.prober.outdate(node)
	p.prober.announce(node, false)
}

// Forget drops what is known of a node's disks.
func (p *Placer) Forget(node string) { p.prober.forget(node) }

// seenFirst shuffles the sites, and puts those first that need no probe.
func (p *Placer) seenFirst(sites []Site) []Site {
	var seen, unseen []Site
	for _, i := range rand.Perm(len(sites)) {
		if _, ok := p.prober.since(sites[i].nodeName(), time.Now().Add(-statsLife)); ok {
			seen = append(seen, sites[i])
		} else {
			unseen = append(unseen, sites[i])
		}
	}
	return append(seen, unseen...)
}

func (p *Placer) allocated(site Site, shared bool) (stored, coming []volume.Volume) {
	if shared {
		return p.allocations.Allocated(nil)
	}
	return p.allocations.Allocated(site.Node)
}

// counted returns all that takes a site's space from a request, with the sizes that it will have. It needs the lock.
func (p *Placer) counted(site Site, r Request) []volume.Volume {
	volumes := slices.Concat(p.allocated(site, r.Shared))
	for i, v := range volumes {
		volumes[i].Bytes = max(v.Bytes, p.growing[v.PV].bytes)
	}
	for pv, v := range p.promised {
		if pv != r.PV && keyOf(*v) == site.key(r.Shared) && !has(volumes, pv) {
			volumes = append(volumes, *v)
		}
	}
	return volumes
}

func (p *Placer) lookAt(ctx context.Context, sites []Site, shared bool) []diskStats {
	stats := make([]diskStats, len(sites))
	var probes sync.WaitGroup
	for i, site := range sites {
		probes.Go(func() {
			stats[i] = p.look(ctx, site, shared, time.Now().Add(-statsLife))
		})
	}
	probes.Wait()
	return stats
}

// look returns stats that were taken after a time.
func (p *Placer) look(ctx context.Context, site Site, shared bool, after time.Time) diskStats {
	// Other classes' bases may be on the same filesystem.
	stored, coming := p.allocated(site, shared)
	site.Bases = slices.Clone(site.Bases)
	for _, v := range slices.Concat(stored, coming) {
		site.Bases = append(site.Bases, v.Root())
	}
	return p.prober.look(ctx, site.key(shared), site, stored, after)
}

// option is one base of one site.
type option struct {
	site      Site
	base      string
	available float64
	// free and total are the filesystem's bytes, and allocated is the sum of its volumes' sizes.
	free, total, allocated float64
	// unknown says why available is only the negative of what is allocated.
	unknown error
	// missing is a base that must exist and does not.
	missing bool
}

func (p *Placer) best(r Request, sites []Site, stats []diskStats) option {
	var options []option
	for i, site := range sites {
		volumes := p.counted(site, r)
		for _, base := range site.Bases {
			report := stats[i].bases[base]
			o := option{site: site, base: base, unknown: stats[i].err, missing: r.RequireBase && report.Missing}
			if report.Error != "" {
				o.unknown = fmt.Errorf("cannot learn the free space of %s: %s", o.where(), report.Error)
			}
			if o.available = -allocatedIn(base, volumes); o.unknown == nil {
				o.available, o.allocated = stats[i].available(base, volumes), stats[i].allocated(base, volumes)
				o.free, o.total = float64(report.FreeBytes), float64(report.TotalBytes)
			}
			options = append(options, o)
		}
	}
	return slices.MaxFunc(options, func(a, b option) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), slices.Compare(a.merit(r), b.merit(r)))
	})
}

// merit prefers a disk that holds the request beside all that is allocated. Where requests are overcommitted, it prefers
// one whose free bytes hold the request, and of those the least allocated for its size. Failing that, the most free bytes win.
func (o option) merit(r Request) []float64 {
	switch bytes := float64(r.Bytes); {
	case r.RequireRoom || o.unknown != nil || o.available >= bytes:
		return []float64{2, o.available}
	case o.free >= bytes:
		return []float64{1, -o.allocated / max(o.total, 1), o.free}
	}
	return []float64{0, o.free}
}

func (o option) rank() int {
	switch {
	case o.missing:
		return 0
	case o.unknown != nil:
		return 1
	}
	return 2
}

func (o option) where() string {
	if o.site.Node == nil {
		return o.base
	}
	return o.base + " on " + o.site.Node.Name
}

func (o option) refusal(r Request) error {
	switch {
	case !r.RequireRoom:
		return nil
	case o.missing:
		return task.MissingBase(o.where())
	case o.unknown != nil:
		return o.unknown
	case o.available < float64(r.Bytes):
		return &NoSpaceError{where: o.where(), wanted: float64(r.Bytes), available: o.available}
	}
	return nil
}
