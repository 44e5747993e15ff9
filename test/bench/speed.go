package main

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// cycles holds the times that claims, or their floor, took to come and to go.
type cycles struct{ create, remove samples }

func (c *cycles) add(create, remove time.Duration) {
	c.create, c.remove = append(c.create, create), append(c.remove, remove)
}

// floor times the least that a batch of claims can take: bare pods or, with resident helpers, a provisioner that does no work.
func (b *bench) floor(ctx context.Context, batch []item, into *cycles) error {
	if b.resident {
		create, remove, err := b.noWorkCycle(ctx, batch)
		into.add(create, remove)
		return err
	}
	timePods := b.barePods
	if len(batch) > 1 {
		timePods = b.barePodsRemoved
	}
	bare, err := timePods(ctx, batch)
	into.add(bare, bare)
	return err
}

func (b *bench) reportCycles(what string, product, floor cycles, residentRatio float64) {
	most := maxRatio
	if b.resident {
		most = residentRatio
	}
	b.report.timeWithTarget(what+", created to Bound", product.create, floor.create, most)
	b.report.timeWithTarget(what+", deleted to PV gone", product.remove, floor.remove, most)
}

// one takes turns between floor and product, so that a change in the machine's load hits both.
func (b *bench) one(ctx context.Context) error {
	var product, floor cycles
	var with, without samples
	for i := range b.samples {
		progress("one claim: sample %d of %d", i+1, b.samples)
		node := b.nodes[i%len(b.nodes)]
		if err := b.floor(ctx, b.batch(1, node), &floor); err != nil {
			return err
		}
		created, removed, err := b.claimCycle(ctx, b.batch(1, node))
		if err != nil {
			return err
		}
		product.add(created, removed)
		started, plain, err := b.podsWithClaims(ctx, 1)
		if err != nil {
			return err
		}
		with, without = append(with, started), append(without, plain)
	}
	b.reportCycles("1 claim", product, floor, maxResidentRatio)
	b.report.time("1 pod with a new claim, created to Running, against one without", with, without)
	if b.resident {
		b.report.target("the seconds that a new claim adds to a pod's start", (with.median() - without.median()).Seconds(), maxExtraPodSeconds)
	}
	return nil
}

// burstOfClaims takes turns with the floor too, which varies by a quarter from one burst to the next.
func (b *bench) burstOfClaims(ctx context.Context) error {
	var product, floor cycles
	var creating, removing usage
	var memory []string
	for round := range b.rounds {
		progress("the floor for %d at once", b.burst)
		if err := b.floor(ctx, b.batch(b.burst, b.nodes...), &floor); err != nil {
			return err
		}
		progress("%d claims at once: round %d of %d", b.burst, round+1, b.rounds)
		batch, before := b.batch(b.burst, b.nodes...), b.usage(ctx)
		created, err := b.createClaims(ctx, batch)
		if err != nil {
			return err
		}
		progress("deleting them at once")
		between := b.usage(ctx)
		removed, err := b.removeClaims(ctx, batch)
		if err != nil {
			return err
		}
		after := b.usage(ctx)
		workingSet, err := b.workingSet(ctx)
		if err != nil {
			return err
		}
		b.report.target("the working set in MiB", workingSet, maxWorkingSet)
		product.add(created, removed)
		memory = append(memory, fmt.Sprintf("%.1f MiB (%s resident)", workingSet, after.memory()))
		creating.add(before, between)
		removing.add(between, after)
	}
	b.reportCycles(fmt.Sprint(b.burst, " claims"), product, floor, maxResidentBurstRatio)
	b.report.fact("API calls per create, lease and events included", creating.callsPer(b.burst*b.rounds))
	b.report.fact("API calls per delete, lease and events included", removing.callsPer(b.burst*b.rounds))
	b.report.fact("working set after each round", strings.Join(memory, ", "))
	return nil
}

func (b *bench) burstOfPods(ctx context.Context) error {
	progress("%d pods at once, without claims and with", b.burst)
	with, without, err := b.podsWithClaims(ctx, b.burst)
	if err != nil {
		return err
	}
	b.report.time(fmt.Sprintf("%d pods with new claims, created to Running, against those without", b.burst), samples{with}, samples{without})
	return nil
}

func (b *bench) idleCost(ctx context.Context) error {
	return b.idleResident(ctx, func() error { return b.idleCalls(ctx) })
}

func (b *bench) idleCalls(ctx context.Context) error {
	progress("idle for %s", b.idle)
	before := b.usage(ctx)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(b.idle):
	}
	var idle usage
	idle.add(before, b.usage(ctx))
	b.report.target("idle API calls besides watches and the lease", idle.total()-idle.calls["WATCH"]-idle.calls["PUT"], 0)
	b.report.fact(fmt.Sprintf("API calls in %s idle, where PUT renews the lease", b.idle), idle.callsPer(1))
	return nil
}
