package placement

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

const (
	// statsLife bounds how long space that something else took or freed goes unseen. Our own allocations count at once.
	statsLife = 30 * time.Second
	// walkBudget bounds the time that a probe adds to a create by measuring volumes.
	walkBudget   = 500 * time.Millisecond
	probeTimeout = 30 * time.Second
)

// prober runs at most one probe per node at a time, and remembers what it saw.
type prober struct {
	runner task.Runner

	mu      sync.Mutex
	probing map[string]chan struct{}
	stats   map[string]diskStats
	listen  func(node string, refused bool)
}

func (p *prober) since(node string, after time.Time) (diskStats, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	seen, ok := p.stats[node]
	return seen, ok && seen.at.After(after)
}

// lockOf returns a channel that is full while the node is probed. A fake clock would stand still for whoever waits for a mutex.
func (p *prober) lockOf(node string) chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.probing[node] == nil {
		p.probing[node] = make(chan struct{}, 1)
	}
	return p.probing[node]
}

func (p *prober) forget(node string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.probing, node)
	delete(p.stats, node)
}

func (p *prober) outdate(node string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.stats, node)
}

// look returns stats from after a time that cover the site's bases, measuring the stored volumes if it has to probe.
func (p *prober) look(ctx context.Context, key string, site Site, stored []volume.Volume, after time.Time) diskStats {
	lock := p.lockOf(key)
	lock <- struct{}{}
	defer func() { <-lock }()
	seen, fresh := p.since(key, after)
	if fresh && (seen.err != nil || sets.KeySet(seen.bases).HasAll(site.Bases...)) {
		return seen
	}
	// Classes with other paths would otherwise probe again and again.
	for base, report := range seen.bases {
		if fresh || p.listened() && report.Error == "" {
			site.Bases = append(site.Bases, base)
		}
	}
	probe := task.Observe(task.Probe, wire.Survey, site.nodeName(), task.Listings(stored, site.Bases...)[0], walkBudget)
	result, err := p.runner.Run(ctx, probe.Within(probeTimeout), nil)
	if seen = statsOf(time.Now(), result.Report.Bases, stored); err != nil {
		seen = diskStats{at: time.Now(), err: fmt.Errorf("cannot learn the free space: %w", err)}
	}
	if _, passing := errors.AsType[*task.BlockedError](err); !passing && ctx.Err() == nil {
		p.keep(key, seen)
	}
	return seen
}

// keep stores stats, unless there are later ones.
func (p *prober) keep(key string, seen diskStats) {
	p.mu.Lock()
	if !p.stats[key].at.After(seen.at) {
		p.stats[key] = seen
	}
	p.mu.Unlock()
	if seen.err == nil {
		p.announce(key, false)
	}
}

func (p *prober) listened() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.listen != nil
}

func (p *prober) announce(key string, refused bool) {
	p.mu.Lock()
	listen := p.listen
	p.mu.Unlock()
	if listen != nil {
		listen(key, refused)
	}
}
