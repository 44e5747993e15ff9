// Package backups reports how old each claim's backup is. It reads what the job has recorded, so it also shows a job that never starts.
package backups

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"

	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/controller/metrics"
	"local-path-provisioner/internal/kube"
)

var (
	claimLabels = []string{"namespace", "persistentvolumeclaim"}

	lastDesc = prometheus.NewDesc(metrics.Prefix+"backup_last_success_timestamp_seconds",
		"When the last good backup of a selected claim began; 0 if it has none.", claimLabels, nil)
	overdueDesc = prometheus.NewDesc(metrics.Prefix+"backup_overdue_seconds",
		"By how much that backup, or the claim if it has none, is older than allowed; 0 if it is not.", claimLabels, nil)
	failedDesc = prometheus.NewDesc(metrics.Prefix+"backup_failed",
		"1 if the last try at the claim's backup has failed, and else 0.", claimLabels, nil)
	drillDesc = prometheus.NewDesc(metrics.Prefix+"backup_drill_last_success_timestamp_seconds",
		"When the last drill that the claim has passed began; 0 if there is none.", claimLabels, nil)
	drillFailedDesc = prometheus.NewDesc(metrics.Prefix+"backup_drill_failed",
		"1 if the claim's last drill has failed, and else 0.", claimLabels, nil)
)

// Collector is a prometheus.Collector.
type Collector struct {
	loop.Env
	scope  options.BackupScope
	maxAge time.Duration
	// selected has the claims with the right labels, since the controller's cache drops those.
	selected kube.Watched[*corev1.PersistentVolumeClaim]
}

// NewCollector returns one that has series while Run runs.
func NewCollector(env loop.Env, settings options.Backup) *Collector {
	scope, err := settings.Scope()
	if err != nil {
		env.Log.WithError(err).Error("No backup can be made; all claims are reported as if they were selected")
	}
	informer := coreinformers.NewFilteredPersistentVolumeClaimInformer(env.Client, metav1.NamespaceAll, 0, nil, func(list *metav1.ListOptions) {
		list.LabelSelector = scope.Labels.String()
	})
	return &Collector{Env: env, scope: scope, maxAge: settings.MaxAge, selected: kube.Watch(env.Log, informer, identityOf)}
}

func identityOf(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: claim.Name, ResourceVersion: claim.ResourceVersion}}
}

// Run follows the claims' labels until ctx ends.
func (c *Collector) Run(ctx context.Context) { c.selected.Informer.RunWithContext(ctx) }

// Describe implements prometheus.Collector.
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{lastDesc, overdueDesc, failedDesc, drillDesc, drillFailedDesc} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	for _, selected := range c.selected.List() {
		claim, ok := c.Cache.Claims.Get(selected.Namespace + "/" + selected.Name)
		if !ok || !c.scope.HasNamespace(claim.Namespace) || kube.IsEphemeral(claim) {
			continue
		}
		pv, ok := c.Cache.OurVolume(claim.Spec.VolumeName)
		if !ok {
			continue
		}
		for desc, value := range map[*prometheus.Desc]float64{
			lastDesc:        timestamp(volume.LastBackup(pv)),
			overdueDesc:     volume.BackupOverdue(claim, pv, c.maxAge).Seconds(),
			failedDesc:      failed(pv, volume.AnnBackupFailure),
			drillDesc:       timestamp(volume.LastDrill(pv)),
			drillFailedDesc: failed(pv, volume.AnnDrillFailure),
		} {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, claim.Namespace, claim.Name)
		}
	}
}

func timestamp(b volume.Backup, ok bool) float64 {
	if !ok {
		return 0
	}
	return float64(b.Time.Unix())
}

func failed(pv *corev1.PersistentVolume, key string) float64 {
	if _, ok := volume.FailureIn(pv, key); ok {
		return 1
	}
	return 0
}
