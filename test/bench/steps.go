package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// item names a pod, a claim or both, and their node.
type item struct {
	name, class string
	node        *corev1.Node
}

type request func(context.Context, item) error

// batch spreads new names over nodes.
func (b *bench) batch(count int, nodes ...corev1.Node) []item {
	batch := make([]item, count)
	for i := range batch {
		b.names++
		batch[i] = item{fmt.Sprint("item-", b.names), b.class, &nodes[i%len(nodes)]}
	}
	return batch
}

func send(ctx context.Context, batch []item, request request) error {
	const requestsAtOnce = 32
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(requestsAtOnce)
	for _, item := range batch {
		group.Go(func() error { return request(ctx, item) })
	}
	return group.Wait()
}

// await returns when the last of a batch reached a stage.
func (b *bench) await(ctx context.Context, batch []item, stage stage) (last time.Time, err error) {
	const reportEvery = 10 * time.Second
	reported := time.Now()
	err = b.poll(ctx, fmt.Sprintf("%s and %d more to be %s", batch[0].name, len(batch)-1, stage), func(context.Context) (bool, error) {
		var count int
		count, last = b.seen.reached(batch, stage)
		if time.Since(reported) > reportEvery {
			reported = time.Now()
			progress("  %d of %d %s", count, len(batch), stage)
		}
		return count == len(batch), nil
	})
	return last, err
}

// timed returns the time from the first request until the whole batch has reached a stage.
// It starts at a random point of the kubelet's one-second cycle, which the step before ended on.
func (b *bench) timed(ctx context.Context, batch []item, request request, stage stage) (time.Duration, error) {
	time.Sleep(rand.N(time.Second))
	start := time.Now()
	if err := send(ctx, batch, request); err != nil {
		return 0, err
	}
	last, err := b.await(ctx, batch, stage)
	return last.Sub(start), err
}

// timedPods is timed for pods that are removed afterwards.
func (b *bench) timedPods(ctx context.Context, batch []item, create request, stage stage) (time.Duration, error) {
	took, err := b.timed(ctx, batch, create, stage)
	if err != nil {
		return 0, err
	}
	return took, b.removePods(ctx, batch)
}

func (b *bench) removePods(ctx context.Context, batch []item) error {
	if err := send(ctx, batch, b.deletePod); err != nil {
		return err
	}
	_, err := b.await(ctx, batch, podGone)
	return err
}

// barePods times the floor for a provisioner that runs a pod for each volume.
func (b *bench) barePods(ctx context.Context, batch []item) (time.Duration, error) {
	return b.timedPods(ctx, batch, b.createBarePod, podEnded)
}

// barePodsRemoved times the floor of a burst, in which a provisioner removes each pod that has ended while it starts the others.
func (b *bench) barePodsRemoved(ctx context.Context, batch []item) (time.Duration, error) {
	group, ctx := errgroup.WithContext(ctx)
	for _, pod := range batch {
		group.Go(func() error {
			if err := b.poll(ctx, pod.name+" to end", func(context.Context) (bool, error) {
				ended, _ := b.seen.reached([]item{pod}, podEnded)
				return ended == 1, nil
			}); err != nil {
				return err
			}
			return b.deletePod(ctx, pod)
		})
	}
	var took time.Duration
	group.Go(func() (err error) {
		took, err = b.timed(ctx, batch, b.createBarePod, podGone)
		return err
	})
	err := group.Wait()
	return took, err
}

// claimCycle times claims from created to Bound, and from deleted to PV gone.
func (b *bench) claimCycle(ctx context.Context, batch []item) (create, remove time.Duration, err error) {
	if create, err = b.createClaims(ctx, batch); err != nil {
		return 0, 0, err
	}
	remove, err = b.removeClaims(ctx, batch)
	return create, remove, err
}

func (b *bench) createClaims(ctx context.Context, batch []item) (time.Duration, error) {
	took, err := b.timed(ctx, batch, b.createPinnedClaim, claimBound)
	if err != nil {
		return 0, err
	}
	return took, b.settle(ctx)
}

func (b *bench) removeClaims(ctx context.Context, batch []item) (time.Duration, error) {
	took, err := b.timed(ctx, batch, b.deleteClaim, pvGone)
	if err != nil {
		return 0, err
	}
	return took, b.settle(ctx)
}

// podsWithClaims times pods with new claims from created to Running, and the same pods without.
func (b *bench) podsWithClaims(ctx context.Context, count int) (with, without time.Duration, err error) {
	if without, err = b.timedPods(ctx, b.batch(count, b.nodes...), b.createWorkload, podRunning); err != nil {
		return 0, 0, err
	}
	batch := b.batch(count, b.nodes...)
	if with, err = b.timedPods(ctx, batch, b.createWorkloadWithClaim, podRunning); err != nil {
		return 0, 0, err
	}
	_, err = b.removeClaims(ctx, batch)
	return with, without, err
}

// settle awaits the removal of helper pods, so that one step's tail does not slow the next.
func (b *bench) settle(ctx context.Context) error {
	return b.poll(ctx, "the helper pods to go", func(context.Context) (bool, error) { return len(b.helpers()) == 0, nil })
}

func (b *bench) deletePod(ctx context.Context, item item) error {
	return b.client.CoreV1().Pods(b.namespace).Delete(ctx, item.name, metav1.DeleteOptions{})
}

func (b *bench) deleteClaim(ctx context.Context, item item) error {
	return b.client.CoreV1().PersistentVolumeClaims(b.namespace).Delete(ctx, item.name, metav1.DeleteOptions{})
}
