package backups

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube/kubetest"
)

// scrape returns, by claim, the names of the series that are above 0.
func scrape(t *testing.T, settings options.Backup) map[string]string {
	t.Helper()
	client, recently, longAgo := kubetest.Client(), time.Now().Add(-time.Minute), time.Now().Add(-48*time.Hour)
	db := map[string]string{"tier": "db"}
	for name, c := range map[string]struct {
		created, saved time.Time
		labels         map[string]string
		failure        string
	}{
		"new":       {created: recently, labels: db},
		"never":     {created: longAgo, labels: db},
		"saved":     {created: longAgo, saved: recently, labels: db, failure: volume.AnnDrillFailure},
		"failing":   {created: longAgo, saved: longAgo, labels: db, failure: volume.AnnBackupFailure},
		"web":       {created: longAgo},
		"opted-out": {created: longAgo, labels: map[string]string{"tier": "db", volume.LabelBackup: volume.BackupOff}},
	} {
		v := kubetest.Volume(name, "n1", name)
		claim, pv := kubetest.Claim(v), kubetest.PV(v, corev1.VolumeBound)
		claim.Spec.VolumeName, claim.Labels, claim.CreationTimestamp.Time = v.PV, c.labels, c.created
		pv.Annotations[volume.AnnLastBackup] = volume.Backup{Time: c.saved, Claim: v.Claim.String()}.Encode()
		pv.Annotations[c.failure] = volume.Failure{Time: recently}.Encode()
		if errClaim, errPV := client.Tracker().Add(claim), client.Tracker().Add(pv); errClaim != nil || errPV != nil {
			t.Fatal(errClaim, errPV)
		}
	}
	watched, _ := kubetest.Watch(t, client)
	collector := NewCollector(loop.Env{Client: client, Cache: watched, Log: kubetest.Log()}, settings)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { collector.Run(ctx) })
	defer running.Wait()
	defer stop()
	cache.WaitForCacheSync(ctx.Done(), collector.selected.Informer.HasSynced)

	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collector)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	found := map[string]string{}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			claim := series.GetLabel()[1].GetValue()
			if found[claim] += ""; series.GetGauge().GetValue() > 0 {
				found[claim] += fmt.Sprint(strings.TrimPrefix(family.GetName(), "local_path_backup_"), " ")
			}
		}
	}
	return found
}

func TestEachSelectedClaimIsReportedAlsoIfNoJobHasRun(t *testing.T) {
	want := map[string]string{
		"new": "", "never": "overdue_seconds ", "saved": "drill_failed last_success_timestamp_seconds ",
		"failing": "failed last_success_timestamp_seconds overdue_seconds ",
	}
	if got := scrape(t, options.Backup{Selector: "tier=db", MaxAge: time.Hour}); !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	want["web"] = "overdue_seconds "
	if got := scrape(t, options.Backup{Selector: "tier in db", MaxAge: time.Hour}); !maps.Equal(got, want) {
		t.Errorf("with a mistake in the selector, got %q", got)
	}
	if got := scrape(t, options.Backup{Namespaces: []string{"other"}, MaxAge: time.Hour}); len(got) > 0 {
		t.Errorf("for another namespace, got %q", got)
	}
}
