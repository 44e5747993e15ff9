// Package scrape reads a controller's metrics through the API server.
package scrape

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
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
	text, err := client.CoreV1().Pods(pod.Namespace).ProxyGet("http", pod.Name, strconv.Itoa(port), "metrics", nil).DoRaw(ctx)
	if err != nil {
		return nil, fmt.Errorf("scraping %s: %w", pod.Name, err)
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
