package capacity

import (
	"context"
	"slices"
	"time"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// The scheduler turns a claim away by the published figure, and tells nobody. Space that was freed behind our back would then never
// be seen, so a node whose figure is too low for a waiting claim is probed again: soon at first, and less often as the claim ages.

const (
	recheckEvery   = 15 * time.Second
	longestRecheck = 2 * time.Minute
	// rechecksAtOnce bounds the probes that a claim which fits nowhere causes in a large cluster.
	rechecksAtOnce = 8
)

// waitingClaim is one for which the scheduler has not chosen a node.
type waitingClaim struct {
	bytes int64
	age   time.Duration
}

// waiting returns the claims of the published classes, by class.
func (p *Publisher) waiting() map[string][]waitingClaim {
	claims := map[string][]waitingClaim{}
	for _, claim := range p.Cache.Claims.List() {
		if !kube.AwaitsNode(claim) {
			continue
		}
		if sc, ours := p.Cache.ClassOf(claim); ours && sc.Provisioner == p.Cache.CapacityProvisioner && sc.WaitsForPod() {
			bytes, _ := volume.Bytes(*claim.Spec.Resources.Requests.Storage())
			claims[sc.Name] = append(claims[sc.Name], waitingClaim{bytes, time.Since(claim.CreationTimestamp.Time)})
		}
	}
	return claims
}

// recheck probes those nodes that are due and have gone longest without it.
func (p *Publisher) recheck(context.Context) {
	waiting := p.waiting()
	if len(waiting) == 0 {
		return
	}
	var due []string
	lookedAt := map[string]time.Time{}
	for _, object := range p.objects.List() {
		name := object.Annotations[annNode]
		if _, listed := lookedAt[name]; listed || !p.takesPods(name) || p.toMeasure.NumRequeues(name) > 0 {
			continue
		}
		at := p.Placer.LookedAt(name)
		if slices.ContainsFunc(waiting[object.StorageClassName], func(claim waitingClaim) bool {
			return claim.bytes > bytesOf(object) && time.Since(at) >= min(claim.age/4, longestRecheck)
		}) {
			due, lookedAt[name] = append(due, name), at
		}
	}
	slices.SortFunc(due, func(a, b string) int { return lookedAt[a].Compare(lookedAt[b]) })
	for _, name := range due[:min(len(due), rechecksAtOnce)] {
		p.wantExact(name)
		p.toMeasure.Add(name)
	}
}

// takesPods reports whether the scheduler would send a claim to what an object stands for, if that had the space.
func (p *Publisher) takesPods(name string) bool {
	node, _ := p.Cache.Nodes.Get(name)
	return name == sharedFilesystems || kube.Ready(node) && !node.Spec.Unschedulable
}

// Oldest returns the age of the oldest claim that the scheduler can send nowhere, since no node has room for it.
func (p *Publisher) Oldest() (oldest time.Duration) {
	if !p.objects.Informer.HasSynced() {
		return 0
	}
	largest := map[string]int64{}
	for _, object := range p.objects.List() {
		if p.takesPods(object.Annotations[annNode]) {
			largest[object.StorageClassName] = max(largest[object.StorageClassName], bytesOf(object))
		}
	}
	for class, claims := range p.waiting() {
		for _, claim := range claims {
			if claim.bytes > largest[class] {
				oldest = max(oldest, claim.age)
			}
		}
	}
	return oldest
}
