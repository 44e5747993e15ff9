package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/scrape"
)

const unknown = "not reported"

// usage is what the provisioner's own metrics say of it. Another provisioner may have none.
type usage struct {
	// calls counts API calls by method.
	calls    map[string]float64
	resident float64
}

func (b *bench) controllers(ctx context.Context) ([]corev1.Pod, error) {
	pods, err := b.client.CoreV1().Pods(b.controllerNamespace).List(ctx, metav1.ListOptions{LabelSelector: b.controller})
	if err != nil {
		return nil, err
	}
	return pods.Items, nil
}

func (b *bench) usage(ctx context.Context) usage {
	u := usage{calls: map[string]float64{}}
	pods, err := b.controllers(ctx)
	if err != nil {
		progress("  no metrics: %v", err)
	}
	for _, pod := range pods {
		metrics, err := scrape.Pod(ctx, b.client, &pod)
		if err != nil {
			progress("  no metrics: %v", err)
		}
		u.resident = max(u.resident, metrics.Sum("process_resident_memory_bytes"))
		for _, series := range metrics.Series("local_path_api_requests_total") {
			u.calls[series.GetLabel()[0].GetValue()] += series.GetCounter().GetValue()
		}
	}
	return u
}

// add counts the calls between two readings.
func (u *usage) add(start, end usage) {
	if u.calls == nil {
		u.calls = map[string]float64{}
	}
	for method, calls := range end.calls {
		u.calls[method] += calls - start.calls[method]
	}
}

func (u usage) total() (calls float64) {
	for _, some := range u.calls {
		calls += some
	}
	return calls
}

// workingSet returns the largest among the provisioner's replicas, in MiB.
func (b *bench) workingSet(ctx context.Context) (largest float64, err error) {
	pods, err := b.controllers(ctx)
	for _, pod := range pods {
		used, err := scrape.Container(ctx, b.client, &pod)
		if err != nil {
			return 0, err
		}
		largest = max(largest, used.WorkingSet)
	}
	return largest, err
}

// callsPer describes the API calls, divided among some operations.
func (u usage) callsPer(operations int) string {
	if len(u.calls) == 0 {
		return unknown
	}
	var methods []string
	for _, method := range slices.Sorted(maps.Keys(u.calls)) {
		if calls := u.calls[method] / float64(operations); calls > 0 {
			methods = append(methods, fmt.Sprintf("%.3g %s", calls, method))
		}
	}
	return fmt.Sprintf("%.3g (%s)", u.total()/float64(operations), strings.Join(methods, ", "))
}

func (u usage) memory() string {
	if u.resident == 0 {
		return unknown
	}
	return fmt.Sprintf("%.1f MiB", u.resident/(1<<20))
}

// helpers returns this product's helper pods that do one operation each.
func (b *bench) helpers() []*corev1.Pod { return b.labelled("local.path.provisioner/action") }

func (b *bench) labelled(label string) (pods []*corev1.Pod) {
	for _, object := range b.seen.helpers.List() {
		if pod := object.(*corev1.Pod); pod.Labels[label] != "" {
			pods = append(pods, pod)
		}
	}
	return pods
}
