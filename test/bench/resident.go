package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/scrape"
)

func (b *bench) residents() []*corev1.Pod { return b.labelled("local.path.provisioner/resident") }

// idleResident measures a resident helper, if there is one, across a time without work.
func (b *bench) idleResident(ctx context.Context, idle func() error) error {
	if !b.resident {
		return idle()
	}
	helper := b.residents()[0]
	before, err := scrape.Container(ctx, b.client, helper)
	if err != nil {
		return err
	}
	if err := idle(); err != nil {
		return err
	}
	after, err := scrape.Container(ctx, b.client, helper)
	if err != nil {
		return err
	}
	span := after.At.Sub(before.At)
	millicores := 1000 * (after.CPUSeconds - before.CPUSeconds) / span.Seconds()
	b.report.fact("an idle resident helper", fmt.Sprintf("%.1f MiB working set, %.2f millicores over %s", after.WorkingSet, millicores, span.Round(time.Second)))
	b.report.target("an idle helper's working set in MiB", after.WorkingSet, maxHelperWorkingSet)
	b.report.target("an idle helper's millicores", millicores, maxHelperMillicores)
	return nil
}
