package main

import (
	"context"
	"fmt"
	"strings"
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
	b.report.timeWithTarget("1 claim, created to Bound", create, bare)
	b.report.timeWithTarget("1 claim, deleted to PV gone", remove, bare)
	b.report.time("1 pod with a new claim, created to Running", start, startFloor)
	return nil
}

// burstFloor times one more burst of bare pods.
func (b *bench) burstFloor(ctx context.Context) error {
	progress("%d bare pods at once", b.burst)
	batch := b.batch(b.burst, b.nodes...)
	floor, err := b.timed(ctx, batch, b.createBarePod, podEnded)
	if err != nil {
		return err
	}
	ended := time.Now()
	err = b.removePods(ctx, batch)
	b.bareBursts, b.bareLives = append(b.bareBursts, floor), append(b.bareLives, floor+time.Since(ended))
	return err
}

// burstOfClaims takes turns with the floor too, which varies by a quarter from one burst to the next.
func (b *bench) burstOfClaims(ctx context.Context) error {
	var create, remove samples
	var creating, removing usage
	var memory []string
	for round := range b.rounds {
		if err := b.burstFloor(ctx); err != nil {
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
		create, remove = append(create, created), append(remove, removed)
		memory = append(memory, fmt.Sprintf("%.1f MiB (%s resident)", workingSet, after.memory()))
		creating.add(before, between)
		removing.add(between, after)
	}
	b.report.timeWithTarget(fmt.Sprintf("%d claims, created to Bound", b.burst), create, b.bareBursts)
	b.report.timeWithTarget(fmt.Sprintf("%d claims, deleted to PV gone", b.burst), remove, b.bareBursts)
	b.report.fact(fmt.Sprintf("%d bare pods, their removal included", b.burst), b.bareLives.String())
	b.report.fact("API calls per create, lease and events included", creating.callsPer(b.burst*b.rounds))
	b.report.fact("API calls per delete, lease and events included", removing.callsPer(b.burst*b.rounds))
	b.report.target("API calls per create", creating.total()/float64(b.burst*b.rounds), maxCalls)
	b.report.target("API calls per delete", removing.total()/float64(b.burst*b.rounds), maxCalls)
	b.report.fact("working set after each round", strings.Join(memory, ", "))
	return nil
}

func (b *bench) burstOfPods(ctx context.Context) error {
	if len(b.bareBursts) == 0 {
		if err := b.burstFloor(ctx); err != nil {
			return err
		}
	}
	progress("%d pods at once, without claims and with", b.burst)
	took, floor, err := b.podsWithClaims(ctx, b.burst, b.bareBursts.median())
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
	var idle usage
	idle.add(before, b.usage(ctx))
	b.report.target("idle API calls besides watches and the lease", idle.total()-idle.calls["WATCH"]-idle.calls["PUT"], 0)
	b.report.fact(fmt.Sprintf("API calls in %s idle, where PUT renews the lease", b.idle), idle.callsPer(1))
	return nil
}
