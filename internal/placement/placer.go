package placement

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/dustin/go-humanize"
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/task"
)

// nodesCompared bounds the probes that one claim of an Immediate class starts in a large cluster.
const nodesCompared = 16

// Promises tells which volumes are on a node, or on shared filesystems for nil, and which are on their way.
type Promises interface {
	Promised(node *corev1.Node) (stored, coming []record.Volume)
}

// Request asks for a place among some sites.
type Request struct {
	Sites  []Site
	Shared bool
	Bytes  int64
	record.Choices
}

// NoRoomError says that a request fits nowhere.
type NoRoomError struct {
	where        string
	wanted, room float64
}

func (n *NoRoomError) Error() string {
	return fmt.Sprintf("no room for %s: %s has %s that is neither used nor promised",
		humanize.IBytes(uint64(n.wanted)), n.where, humanize.IBytes(uint64(max(0, n.room))))
}

// Placer is safe for use by many goroutines.
type Placer struct {
	promises Promises
	prober   prober
	log      logrus.FieldLogger

	// mu makes counting the room and taking it one step.
	mu sync.Mutex
	// growing holds the new sizes of volumes whose PVs may not show them yet.
	growing map[string]int64
}

// New returns a placer that learns of free space through the runner.
func New(promises Promises, runner task.Runner, log logrus.FieldLogger) *Placer {
	return &Placer{
		promises: promises, log: log, growing: map[string]int64{},
		prober: prober{runner: runner, turns: map[string]*sync.Mutex{}, sights: map[string]sight{}},
	}
}

// Place calls take with the base that has the most room. Before it returns, take must have made the promise known.
func (p *Placer) Place(ctx context.Context, r Request, take func(node *corev1.Node, base string) error) error {
	if only := r.Sites[0]; len(r.Sites) == 1 && len(only.Bases) == 1 && !r.RequireRoom {
		return take(only.Node, only.Bases[0])
	}
	var refusal error
	for sites := range slices.Chunk(p.seenFirst(r.Sites), nodesCompared) {
		sights := p.lookAt(ctx, sites, r.Shared)
		p.mu.Lock()
		best := p.best(r, sites, sights)
		if refusal = best.refusal(r); refusal == nil {
			defer p.mu.Unlock()
			if best.unknown != nil {
				p.log.WithError(best.unknown).Warn("Choosing the base path with the fewest bytes promised")
			}
			return take(best.site.Node, best.base)
		}
		p.mu.Unlock()
	}
	return refusal
}

// Grow promises a volume more bytes if its base has the room, until Settle.
func (p *Placer) Grow(ctx context.Context, v record.Volume, node *corev1.Node, bytes int64) error {
	sites := []Site{{Node: node, Bases: []string{v.Root()}}}
	sights := p.lookAt(ctx, sites, v.Shared)
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.growing, v.PV)
	r := Request{Shared: v.Shared, Bytes: bytes - v.Bytes, Choices: record.Choices{RequireRoom: true}}
	if err := p.best(r, sites, sights).refusal(r); err != nil {
		return err
	}
	p.growing[v.PV] = bytes
	return nil
}

// Settle ends Grow's promise, once the PV shows the new size or will not get it.
func (p *Placer) Settle(pv string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.growing, pv)
}

// Forget drops what is known of a node's disks.
func (p *Placer) Forget(node string) { p.prober.forget(node) }

// seenFirst shuffles the sites, and puts those first that need no probe.
func (p *Placer) seenFirst(sites []Site) []Site {
	var seen, unseen []Site
	for _, i := range rand.Perm(len(sites)) {
		if _, ok := p.prober.fresh(sites[i].nodeName()); ok {
			seen = append(seen, sites[i])
		} else {
			unseen = append(unseen, sites[i])
		}
	}
	return append(seen, unseen...)
}

func (p *Placer) promised(site Site, shared bool) (stored, coming []record.Volume) {
	if shared {
		return p.promises.Promised(nil)
	}
	return p.promises.Promised(site.Node)
}

func (p *Placer) lookAt(ctx context.Context, sites []Site, shared bool) []sight {
	sights := make([]sight, len(sites))
	var probes sync.WaitGroup
	for i, site := range sites {
		probes.Go(func() {
			// Other classes' bases may be on the same filesystem.
			stored, coming := p.promised(site, shared)
			bases := slices.Clone(site.Bases)
			for _, v := range slices.Concat(stored, coming) {
				bases = append(bases, v.Root())
			}
			sights[i] = p.prober.look(ctx, site.nodeName(), bases, stored)
		})
	}
	probes.Wait()
	return sights
}

// option is one base of one site.
type option struct {
	site Site
	base string
	room float64
	// unknown says why room is only the negative of what is promised.
	unknown error
	// missing is a base that must exist and does not.
	missing bool
}

func (p *Placer) best(r Request, sites []Site, sights []sight) option {
	var options []option
	for i, site := range sites {
		volumes := slices.Concat(p.promised(site, r.Shared))
		for j, v := range volumes {
			volumes[j].Bytes = max(v.Bytes, p.growing[v.PV])
		}
		for _, base := range site.Bases {
			report := sights[i].bases[base]
			o := option{site: site, base: base, unknown: sights[i].err, missing: r.RequireBase && report.Missing}
			if report.Error != "" {
				o.unknown = fmt.Errorf("cannot learn the free space of %s: %s", o.where(), report.Error)
			}
			if o.room = -promisedIn(base, volumes); o.unknown == nil {
				o.room = sights[i].room(base, volumes)
			}
			options = append(options, o)
		}
	}
	return slices.MaxFunc(options, func(a, b option) int { return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.room, b.room)) })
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
	case o.room < float64(r.Bytes):
		return &NoRoomError{where: o.where(), wanted: float64(r.Bytes), room: o.room}
	}
	return nil
}
