// Package scrape reads a controller's metrics through the API server.
package scrape

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
)

// Metrics holds one scrape, by metric name.
type Metrics map[string]*dto.MetricFamily

// Pod scrapes the first port of a pod's first container, or else 8080.
func Pod(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod) (Metrics, error) {
	port := 8080
	if ports := pod.Spec.Containers[0].Ports; len(ports) > 0 {
		port = int(ports[0].ContainerPort)
	}
	return parse(client.CoreV1().Pods(pod.Namespace).ProxyGet("http", pod.Name, strconv.Itoa(port), "metrics", nil).DoRaw(ctx))
}

func parse(text []byte, err error) (Metrics, error) {
	if err != nil {
		return nil, fmt.Errorf("scraping: %w", err)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(bytes.NewReader(text))
}

// Sum adds up the series of a metric that have all the labels, each given as "name=value".
// A histogram counts as its number of observations.
func (m Metrics) Sum(name string, labels ...string) float64 {
	var sum float64
	for _, series := range m.Series(name, labels...) {
		sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + float64(series.GetHistogram().GetSampleCount())
	}
	return sum
}

// Series returns the series of a metric that have all the labels.
func (m Metrics) Series(name string, labels ...string) []*dto.Metric {
	return slices.DeleteFunc(slices.Clone(m[name].GetMetric()), func(series *dto.Metric) bool {
		return slices.ContainsFunc(labels, func(label string) bool { return !has(series, label) })
	})
}

func has(series *dto.Metric, label string) bool {
	return slices.ContainsFunc(series.GetLabel(), func(pair *dto.LabelPair) bool { return pair.GetName()+"="+pair.GetValue() == label })
}

// Usage is what a kubelet has measured of a container.
type Usage struct {
	At time.Time
	// WorkingSet is the MiB that the container is charged for, as `kubectl top` shows them and the kubelet evicts by.
	WorkingSet, CPUSeconds float64
}

// Container returns the usage of the pod's first container. The kubelet measures every 10 to 15 s, so this waits for figures that were taken after the call.
func Container(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod) (usage Usage, err error) {
	asked, labels := time.Now(), []string{"namespace=" + pod.Namespace, "pod=" + pod.Name, "container=" + pod.Spec.Containers[0].Name}
	err = wait.PollUntilContextTimeout(ctx, time.Second, time.Minute, true, func(ctx context.Context) (bool, error) {
		metrics, err := parse(client.CoreV1().RESTClient().Get().Resource("nodes").Name(pod.Spec.NodeName).SubResource("proxy", "metrics", "resource").DoRaw(ctx))
		found := metrics.Series("container_memory_working_set_bytes", labels...)
		if len(found) == 0 {
			return false, err
		}
		usage = Usage{time.UnixMilli(found[0].GetTimestampMs()), found[0].GetGauge().GetValue() / (1 << 20), metrics.Sum("container_cpu_usage_seconds_total", labels...)}
		return usage.At.After(asked), nil
	})
	if err != nil {
		return Usage{}, fmt.Errorf("reading the usage of %s from its kubelet: %w", pod.Name, err)
	}
	return usage, nil
}
