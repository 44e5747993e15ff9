package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// probes is the number of claims timed on the healthy node, before and during the trouble on the other.
const probes = 5

// twoNodes picks a node to trouble, which runs no controller, and a healthy one.
func (b *bench) twoNodes(ctx context.Context) (troubled, healthy corev1.Node, ok bool, err error) {
	controllers, err := b.controllers(ctx)
	i := slices.IndexFunc(b.nodes, func(node corev1.Node) bool {
		return !slices.ContainsFunc(controllers, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node.Name })
	})
	if err != nil || i < 0 || len(b.nodes) < 2 {
		progress("skipped: this needs two nodes, one of them without a controller")
		return troubled, healthy, false, err
	}
	return b.nodes[i], b.nodes[(i+1)%len(b.nodes)], true, nil
}

// probeResult holds times on the healthy node. Bare pods show what it loses to the trouble whatever the provisioner does.
type probeResult struct {
	claims, bare samples
	batch        []item
}

func (b *bench) probe(ctx context.Context, node corev1.Node) (probeResult, error) {
	result := probeResult{batch: b.batch(min(probes, b.samples), node)}
	for _, claim := range result.batch {
		took, err := b.timed(ctx, []item{claim}, b.createPinnedClaim, claimBound)
		if err != nil {
			return result, err
		}
		floor, err := b.barePods(ctx, b.batch(1, node))
		if err != nil {
			return result, err
		}
		result.claims, result.bare = append(result.claims, took), append(result.bare, floor)
	}
	return result, nil
}

func (b *bench) reportDelay(trouble string, calm, during probeResult) {
	b.report.time("1 claim beside "+trouble, during.claims, during.bare)
	b.report.target("the delay in seconds from "+trouble, (during.claims.median() - calm.claims.median()).Seconds(), maxDelaySeconds)
	b.report.fact("delay from "+trouble, fmt.Sprintf("%+.2f s for a claim, %+.2f s for a bare pod",
		(during.claims.median()-calm.claims.median()).Seconds(), (during.bare.median()-calm.bare.median()).Seconds()))
}

func (b *bench) queueOnOneNode(ctx context.Context) error {
	const bystanders = 5
	progress("%d claims queued on one node", b.queue)
	busy, healthy, ok, err := b.twoNodes(ctx)
	if !ok {
		return err
	}
	workloads, queue := b.batch(bystanders, busy), b.batch(b.queue, busy)
	if _, err := b.timed(ctx, workloads, b.createWorkload, podRunning); err != nil {
		return err
	}
	calm, err := b.probe(ctx, healthy)
	if err != nil {
		return err
	}
	peak := b.trackHelpers(ctx, busy.Name)
	if err := send(ctx, queue, b.createPinnedClaim); err != nil {
		return err
	}
	during, err := b.probe(ctx, healthy)
	if err != nil {
		return err
	}
	served, _ := b.seen.reached(queue, claimBound)
	if _, err := b.await(ctx, queue, claimBound); err != nil {
		return err
	}
	evicted, _ := b.seen.reached(workloads, podEnded)
	b.reportDelay(fmt.Sprintf("%d queued on another node", b.queue), calm, during)
	b.report.fact("  still queued after the last sample", fmt.Sprint(b.queue-served))
	b.report.fact("  most helper pods on that node at once", fmt.Sprintf("%d, of %s pod slots", peak(), busy.Status.Allocatable.Pods()))
	b.report.target("the number of workloads evicted", float64(evicted), 0)
	b.report.fact("  workloads evicted from it", fmt.Sprintf("%d of %d", evicted, bystanders))
	if _, err := b.removeClaims(ctx, slices.Concat(queue, calm.batch, during.batch)); err != nil {
		return err
	}
	return b.removePods(ctx, workloads)
}

// trackHelpers counts the helper pods that hold a slot on a node, until the function that it returns is asked for the peak.
func (b *bench) trackHelpers(ctx context.Context, node string) func() int {
	ctx, stop := context.WithCancel(ctx)
	result := make(chan int, 1)
	go func() {
		var peak int
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			peak = max(peak, len(slices.DeleteFunc(b.helpers(), func(pod *corev1.Pod) bool {
				return pod.Spec.NodeName != node || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
			})))
		}
		result <- peak
	}()
	return func() int {
		stop()
		return <-result
	}
}

// deadNode leaves creates and deletes, half and half, waiting for a node without power.
func (b *bench) deadNode(ctx context.Context) error {
	progress("%d operations on a node without power", b.stuck)
	if b.clusterScript == "" {
		progress("skipped: only the test cluster's nodes can be powered off")
		return nil
	}
	dead, healthy, ok, err := b.twoNodes(ctx)
	if !ok {
		return err
	}
	deletes, creates := b.batch(max(1, b.stuck/2), dead), b.batch(b.stuck-b.stuck/2, dead)
	if _, err := b.createClaims(ctx, deletes); err != nil {
		return err
	}
	calm, err := b.probe(ctx, healthy)
	if err != nil {
		return err
	}
	during, err := b.probeWithoutPower(ctx, dead, healthy, deletes, creates)
	if err != nil {
		return err
	}
	returned := time.Now()
	_, createErr := b.await(ctx, creates, claimBound)
	_, deleteErr := b.await(ctx, deletes, pvGone)
	if err := errors.Join(createErr, deleteErr); err != nil {
		return err
	}
	b.reportDelay(fmt.Sprintf("%d stuck on a dead node", b.stuck), calm, during)
	b.report.fact("  all done after its return", seconds(time.Since(returned)))
	_, err = b.removeClaims(ctx, slices.Concat(creates, calm.batch, during.batch))
	return err
}

// probeWithoutPower takes samples both before and after Kubernetes notices the dead node.
func (b *bench) probeWithoutPower(ctx context.Context, dead, healthy corev1.Node, deletes, creates []item) (_ probeResult, err error) {
	if err := b.power("off", dead.Name); err != nil {
		return probeResult{}, err
	}
	defer func() { err = errors.Join(err, b.power("on", dead.Name)) }()
	if err := errors.Join(send(ctx, deletes, b.deleteClaim), send(ctx, creates, b.createPinnedClaim)); err != nil {
		return probeResult{}, err
	}
	early, err := b.probe(ctx, healthy)
	if err != nil {
		return probeResult{}, err
	}
	err = b.poll(ctx, dead.Name+" to be tainted", func(ctx context.Context) (bool, error) {
		node, err := b.client.CoreV1().Nodes().Get(ctx, dead.Name, metav1.GetOptions{})
		return err == nil && len(node.Spec.Taints) > 0, err
	})
	if err != nil {
		return probeResult{}, err
	}
	late, err := b.probe(ctx, healthy)
	return probeResult{slices.Concat(early.claims, late.claims), slices.Concat(early.bare, late.bare), slices.Concat(early.batch, late.batch)}, err
}

func (b *bench) power(state, node string) error {
	command := exec.Command(b.clusterScript, "power", state, node)
	command.Stderr = os.Stderr
	return command.Run()
}
