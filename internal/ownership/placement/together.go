package placement

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"local-path-provisioner/internal/api/volume"
)

// keptFor is how long a place is kept for a pod's other claims, and how long a node that could not take them all turns the scheduler away.
const keptFor = 30 * time.Second

func has(volumes []volume.Volume, pv string) bool {
	return slices.ContainsFunc(volumes, func(v volume.Volume) bool { return v.PV == pv })
}

// keepRoom keeps places for the other volumes of a request's pod, or refuses the request if they do not fit beside it.
// The scheduler compares each claim with a node by itself, and a pod of which only some claims are bound could never run. It needs the lock.
func (p *Placer) keepRoom(r Request, first option, stats []diskStats) error {
	delete(p.promised, r.PV)
	if len(r.With) == 0 {
		return nil
	}
	site, there := first.site, p.counted(first.site, r)
	others := slices.DeleteFunc(slices.Clone(r.With), func(v volume.Volume) bool { return has(there, v.PV) })
	slices.SortFunc(others, func(a, b volume.Volume) int { return cmp.Compare(b.Bytes, a.Bytes) })
	promise := func(pv, base string, bytes int64) {
		p.promised[pv] = new(volume.Volume{PV: pv, Base: base, Path: base + "/" + pv, Bytes: bytes}.On(site.Node))
	}
	promise(r.PV, first.base, r.Bytes)
	defer delete(p.promised, r.PV)
	for _, v := range others {
		next := Request{PV: v.PV, Bytes: v.Bytes, Choices: r.Choices}
		best := p.best(next, []Site{site}, stats)
		if err := best.refusal(next); err != nil {
			for _, v := range others {
				delete(p.promised, v.PV)
			}
			p.tooTight[site.nodeName()] = new(max(r.Bytes, others[0].Bytes) - 1)
			expire(p, p.tooTight, site.nodeName(), site.nodeName())
			return fmt.Errorf("the pod's claims do not fit together; beside this one there is %w", err)
		}
		promise(v.PV, best.base, v.Bytes)
		expire(p, p.promised, v.PV, site.nodeName())
	}
	return nil
}

// expire removes an entry after keptFor, unless it has been replaced. It needs the lock.
func expire[T any](p *Placer, entries map[string]*T, key, node string) {
	entry := entries[key]
	time.AfterFunc(keptFor, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if entries[key] == entry {
			delete(entries, key)
			p.prober.announce(node, true)
		}
	})
}
