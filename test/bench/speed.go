package main

import (
	"context"
	"fmt"
	"time"
)

// one takes turns between floor and product, so that a change in the machine's load hits both.
func (b *bench) one(ctx context.Context) error {
	var bare, create, remove, start, startFloor samples
	for i := range b.samples {
		progress("one claim: sample %d of %d", i+1, b.samples)
		node := b.nodes[i%len(b.nodes)]
		floor, err := b.barePods(ctx, b.batch(1, node))
		if err != nil {
			return err
		}
		created, removed, err := b.claimCycle(ctx, b.batch(1, node))
		if err != nil {
			return err
		}
		started, podFloor, err := b.podsWithClaims(ctx, 1, floor)
		if err != nil {
			return err
		}
		bare, create, remove = append(bare, floor), append(create, created), append(remove, removed)
		start, startFloor = append(start, started), append(startFloor, podFloor)
	}
	b.report.time("1 claim, created to Bound", create, bare)
	b.report.time("1 claim, deleted to PV gone", remove, bare)
	b.report.time("1 pod with a new claim, created to Running", start, startFloor)
	return nil
}

// burstFloor times a burst of bare pods, once in a run.
func (b *bench) burstFloor(ctx context.Context) (floor time.Duration, err error) {
	if b.bareBurst == 0 {
		progress("%d bare pods at once", b.burst)
		b.bareBurst, err = b.barePods(ctx, b.batch(b.burst, b.nodes...))
	}
	return b.bareBurst, err
}

func (b *bench) burstOfClaims(ctx context.Context) error {
	floor, err := b.burstFloor(ctx)
	if err != nil {
		return err
	}
	progress("%d claims at once", b.burst)
	batch, before := b.batch(b.burst, b.nodes...), b.usage(ctx)
	create, err := b.createClaims(ctx, batch)
	if err != nil {
		return err
	}
	progress("deleting them at once")
	between := b.usage(ctx)
	remove, err := b.removeClaims(ctx, batch)
	if err != nil {
		return err
	}
	after := b.usage(ctx)
	b.report.time(fmt.Sprintf("%d claims, created to Bound", b.burst), samples{create}, samples{floor})
	b.report.time(fmt.Sprintf("%d claims, deleted to PV gone", b.burst), samples{remove}, samples{floor})
	b.report.fact("API calls per create, lease and events included", between.callsSince(before, b.burst))
	b.report.fact("API calls per delete, lease and events included", after.callsSince(between, b.burst))
	b.report.fact("resident memory after the burst", after.memory())
	return nil
}

func (b *bench) burstOfPods(ctx context.Context) error {
	bare, err := b.burstFloor(ctx)
	if err != nil {
		return err
	}
	progress("%d pods at once, without claims and with", b.burst)
	took, floor, err := b.podsWithClaims(ctx, b.burst, bare)
	if err != nil {
		return err
	}
	b.report.time(fmt.Sprintf("%d pods with new claims, created to Running", b.burst), samples{took}, samples{floor})
	return nil
}

func (b *bench) idleCalls(ctx context.Context) error {
	progress("idle for %s", b.idle)
	before := b.usage(ctx)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(b.idle):
	}
	b.report.fact(fmt.Sprintf("API calls in %s idle, where PUT renews the lease", b.idle), b.usage(ctx).callsSince(before, 1))
	return nil
}
