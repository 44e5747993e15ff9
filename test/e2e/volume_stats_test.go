//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"local-path-provisioner/test/kit"
)

// fillingUp selects series as kube-prometheus does, and has its threshold.
const fillingUp = `groups:
  - name: stock
    rules:
      - alert: FillingUp
        expr: |
          kubelet_volume_stats_available_bytes{job="kubelet", metrics_path="/metrics"}
            / kubelet_volume_stats_capacity_bytes{job="kubelet", metrics_path="/metrics"} < 0.03
      - alert: InodesFillingUp
        expr: |
          kubelet_volume_stats_inodes_free{job="kubelet", metrics_path="/metrics"}
            / kubelet_volume_stats_inodes{job="kubelet", metrics_path="/metrics"} < 0.03
`

// kubeletJob scrapes a kubelet as the Prometheus Operator would with the values that we ship for kube-prometheus-stack.
func kubeletJob(e *kit.Env, node string) scrapeJob {
	var values struct {
		Kubelet struct {
			ServiceMonitor struct {
				MetricRelabelings []struct {
					SourceLabels                            []string
					Action, Regex, TargetLabel, Replacement string
				}
			}
		}
	}
	e.Must(yaml.UnmarshalStrict([]byte(e.Read("deploy/monitoring/kube-prometheus-stack.yaml")), &values))
	var relabelings []map[string]any
	for _, r := range values.Kubelet.ServiceMonitor.MetricRelabelings {
		relabelings = append(relabelings, map[string]any{
			"action": r.Action, "source_labels": r.SourceLabels, "regex": r.Regex, "target_label": r.TargetLabel, "replacement": r.Replacement,
		})
	}
	return scrapeJob{"job_name": "kubelet", "honor_labels": true, "metric_relabel_configs": relabelings, "static_configs": []map[string]any{{
		"targets": []string{throughAPIServer(e, "/api/v1/nodes/"+node+"/proxy/metrics")},
		"labels":  map[string]string{"metrics_path": "/metrics", "node": node},
	}}}
}

// controllerJob scrapes the controller as the chart's ServiceMonitor does.
func controllerJob(e *kit.Env) scrapeJob {
	path := fmt.Sprintf("/api/v1/namespaces/%s/pods/%s:8080/proxy/metrics", e.System, e.Controllers()[0].Name)
	return scrapeJob{"job_name": "local-path-provisioner-metrics", "honor_labels": true, "static_configs": []map[string]any{{
		"targets": []string{throughAPIServer(e, path)},
		"labels":  map[string]string{"namespace": e.System},
	}}}
}

// bindForeignClaim stands for another driver's claim, on a disk of its own.
func bindForeignClaim(e *kit.Env, name, size string) {
	dir := e.Dir + "/" + name
	e.MountDisk(kit.Node2, dir, kit.Tmpfs, size)
	class := e.Unique("foreign")
	e.Apply(&corev1.PersistentVolume{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolume"},
		ObjectMeta: metav1.ObjectMeta{Name: class},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName:       class,
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
			AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: dir}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{kit.Node2}}},
			}}}},
		},
	})
	e.CreateClaim(name, kit.OfClass(class), kit.Sized("1Mi"))
	e.AwaitBound(name)
}

func TestStockAlertFiresForTheOneClaimThatIsFilling(t *testing.T) {
	const mi = 1 << 20
	e := kit.Parallel(t)
	e.MountDisk(kit.Node2, e.Base, kit.Tmpfs, "100M")
	e.Install(kit.WithEnv("SURVEY_INTERVAL", "10s"), kit.WithEnv("VOLUME_STATS", "true"))
	e.Provision("filling", kit.Node2, kit.Sized("20Mi"))
	e.Provision("calm", kit.Node2, kit.Sized("30Mi"))
	e.Provision("host-path", kit.Node2, kit.Sized("10Mi"), kit.OfClass(e.CreateClass(nil, kit.HostPath)))
	bindForeignClaim(e, "foreign", "8M")
	e.StartPod("user", "filling", kit.Mount("calm", "/calm"), kit.Mount("host-path", "/host-path"), kit.Mount("foreign", "/foreign"))

	p := startPrometheus(e, []scrapeJob{kubeletJob(e, kit.Node2), controllerJob(e)}, fillingUp, e.Read(chartDir+"/files/volume-stats.yaml"))
	ours := fmt.Sprintf("{namespace=%q}", e.Namespace)
	firing := fmt.Sprintf(`ALERTS{namespace=%q, alertstate="firing"}`, e.Namespace)
	// The kubelet gives each local PV its whole disk, and a hostPath PV nothing.
	p.await("kubelet_own_volume_stats_capacity_bytes"+ours, map[string]float64{"filling": 100 * mi, "calm": 100 * mi, "foreign": 8 * mi})
	p.await("kubelet_volume_stats_capacity_bytes"+ours, map[string]float64{"filling": 20 * mi, "calm": 30 * mi, "host-path": 10 * mi, "foreign": 8 * mi})
	p.await(firing, nil)

	e.Exec("user", "head -c 20200k /dev/urandom >/data/f && head -c 15360k /dev/urandom >/calm/f && touch /host-path/a /host-path/b")
	p.await("kubelet_volume_stats_used_bytes"+ours, map[string]float64{"filling": 20200 << 10, "calm": 15 * mi, "host-path": 0, "foreign": 0})
	p.await("kubelet_volume_stats_inodes_used"+ours, map[string]float64{"filling": 2, "calm": 2, "host-path": 3, "foreign": 1})
	p.await(firing, map[string]float64{"filling": 1})
	p.await(`count(up{job="kubelet"})`, map[string]float64{"": 1})

	e.Kubectl("patch", "pvc", "filling", "--patch", `{"spec": {"resources": {"requests": {"storage": "40Mi"}}}}`)
	p.await("kubelet_volume_stats_available_bytes"+ours, map[string]float64{"filling": 40*mi - 20200<<10, "calm": 15 * mi, "host-path": 10 * mi, "foreign": 8 * mi})
	p.await(firing, nil)
}
