package doctor

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/config"
)

func TestFixForAChartIsInItsValues(t *testing.T) {
	chart := map[string]string{"app.kubernetes.io/managed-by": "Helm"}
	for want, meta := range map[string]metav1.ObjectMeta{
		"edit configmap":        {},
		"apply the chart again": {Labels: chart},
		"`helm upgrade` for release disks in namespace storage": {
			Labels: chart, Annotations: map[string]string{"meta.helm.sh/release-name": "disks", "meta.helm.sh/release-namespace": "storage"},
		},
	} {
		e, said := examOf()
		e.Install.Deployment.ObjectMeta = meta
		e.Version = func() (*config.Version, error) { return nil, config.Problems{"a path is not absolute"} }
		e.checkConfig()
		if got := said.String(); !strings.Contains(got, want) || meta.Labels != nil && strings.Contains(got, "configmap") {
			t.Errorf("want %q, and got %s", want, got)
		}
	}
}
