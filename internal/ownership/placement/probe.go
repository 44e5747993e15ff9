package placement

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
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
	probing map[string]*sync.Mutex
	stats   map[string]diskStats
}

func (p *prober) fresh(node string) (diskStats, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	seen, ok := p.stats[node]
	return seen, ok && time.Since(seen.at) < statsLife
}

func (p *prober) lockOf(node string) *sync.Mutex {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.probing[node] == nil {
		p.probing[node] = &sync.Mutex{}
	}
	return p.probing[node]
}

func (p *prober) forget(node string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.probing, node)
	delete(p.stats, node)
}

// look returns fresh stats that cover the bases, measuring the stored volumes if it has to probe.
func (p *prober) look(ctx context.Context, node string, bases []string, stored []volume.Volume) diskStats {
	lock := p.lockOf(node)
	lock.Lock()
	defer lock.Unlock()

	seen, ok := p.fresh(node)
	if ok && (seen.err != nil || sets.KeySet(seen.bases).HasAll(bases...)) {
		return seen
	}
	if ok {
		// Classes with other paths would otherwise probe again and again.
		bases = slices.AppendSeq(slices.Clone(bases), maps.Keys(seen.bases))
	}
	seen = p.probe(ctx, node, bases, stored)
	if _, passing := errors.AsType[*task.BlockedError](seen.err); !passing && ctx.Err() == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.stats[node] = seen
	}
	return seen
}

func (p *prober) probe(ctx context.Context, node string, bases []string, stored []volume.Volume) diskStats {
	probe := task.Observe(task.Probe, wire.Survey, node, task.Listings(stored, bases...)[0], walkBudget)
	result, err := p.runner.Run(ctx, probe.Within(probeTimeout), nil)
	if err != nil {
		return diskStats{at: time.Now(), err: fmt.Errorf("cannot learn the free space: %w", err)}
	}
	seen := diskStats{at: time.Now(), bases: map[string]wire.BaseReport{}, asked: sets.New[string]()}
	for _, base := range result.Report.Bases {
		seen.bases[base.Path] = base
	}
	for _, v := range stored {
		seen.asked.Insert(v.PV)
	}
	return seen
}
