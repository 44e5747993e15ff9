package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/helperapi"
	"local-path-provisioner/internal/ledger"
	"local-path-provisioner/internal/metrics"
	"local-path-provisioner/internal/podspec"
	"local-path-provisioner/internal/reconcile"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/rollback"
	"local-path-provisioner/internal/sweep"
	"local-path-provisioner/internal/task"
)

const (
	janitorPeriod  = 15 * time.Second
	janitorWorkers = 8
)

// janitor removes the helper pods that are done with, and has orphans wound up. It sees only pods with our labels.
type janitor struct {
	cache    *cluster.Cache
	ledger   *ledger.Ledger
	pods     helperapi.Pods
	rollback *rollback.Winder
	metrics  *metrics.Metrics
	log      logrus.FieldLogger

	// queue holds subjects: PV names, mostly.
	queue reconcile.Queue

	mu     sync.Mutex
	traces map[types.UID]trace
}

// trace is what the janitor remembers of a pod.
type trace struct {
	state   podspec.State
	since   time.Time
	removed bool
}

// run works on start, on change and on a timer, until ctx ends.
func (j *janitor) run(ctx context.Context) {
	j.watch()
	var loops sync.WaitGroup
	loops.Go(func() { j.queue.Run(ctx, janitorWorkers, j.sweep) })
	loops.Go(func() { j.rollback.Run(ctx) })
	defer loops.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(janitorPeriod):
		}
		for _, helper := range j.cache.Helpers.All() {
			j.queue.Add(helper.Subject)
		}
		for _, pv := range j.ledger.Drafts() {
			j.queue.Add(pv)
		}
	}
}

func (j *janitor) watch() {
	j.cache.Helpers.OnChange(func(change cluster.Change[*corev1.Pod]) {
		if note, err := podspec.NoteOf(change.Object); err == nil {
			j.note(cluster.Helper{Pod: change.Object, Note: note}, change.Gone)
			j.queue.Add(note.Subject)
		}
	})
	j.cache.Volumes.OnChange(func(change cluster.Change[*corev1.PersistentVolume]) {
		j.queue.Add(change.Object.Name)
		if dir := record.PathOf(change.Object); dir != "" && change.Old == nil {
			// A teardown may be on its way to the directory of this new PV.
			for _, helper := range j.cache.Helpers.Overlapping(dir) {
				j.queue.Add(helper.Subject)
			}
		}
	})
	j.cache.Claims.OnChange(func(change cluster.Change[*corev1.PersistentVolumeClaim]) {
		j.queue.Add(record.PVName(change.Object))
		if named := change.Object.Spec.VolumeName; named != "" {
			j.queue.Add(named)
		}
		if change.Old != nil {
			// After a break in the watch, a claim may turn into a later one with its name.
			j.queue.Add(record.PVName(change.Old))
		}
	})
	j.cache.Nodes.OnChange(func(change cluster.Change[*corev1.Node]) {
		if change.Gone {
			for _, helper := range j.cache.Helpers.On(change.Object.Name) {
				j.queue.Add(helper.Subject)
			}
		}
	})
}

func (j *janitor) note(helper cluster.Helper, gone bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	was, known := j.traces[helper.Pod.UID]
	if state := helper.Verdict().State; gone {
		delete(j.traces, helper.Pod.UID)
	} else if !known || was.state != state {
		j.traces[helper.Pod.UID] = trace{state: state, since: time.Now(), removed: was.removed}
	}
}

func (j *janitor) sweep(ctx context.Context, subject string) (err error) {
	j.rollback.Consider(subject)
	for _, helper := range j.cache.Helpers.About(subject) {
		j.mu.Lock()
		seen, known := j.traces[helper.Pod.UID]
		j.mu.Unlock()
		if !known || seen.removed {
			continue
		}
		facts := sweep.FactsOf(j.cache, helper.Volume, helper.Pod.Spec.NodeName)
		facts.Held = helper.Action != task.Create && helper.Action.Durable() && j.ledger.MayDestroy(ledger.Directory{Volume: helper.Volume}) != nil
		reason := sweep.Pod(helper, facts, time.Since(seen.since))
		switch {
		case reason != sweep.Keep:
			err = errors.Join(err, j.remove(ctx, helper, reason))
		case sweep.Overtaken(helper, facts), sweep.Lingers(helper, time.Since(seen.since)):
			err = errors.Join(err, j.pods.Stop(ctx, helper.Pod))
		}
	}
	return err
}

func (j *janitor) remove(ctx context.Context, helper cluster.Helper, reason sweep.Reason) error {
	if err := j.pods.Remove(ctx, helper.Pod); err != nil {
		return fmt.Errorf("%s helper: %w", reason, err)
	}
	j.mu.Lock()
	if seen, known := j.traces[helper.Pod.UID]; known {
		seen.removed = true
		j.traces[helper.Pod.UID] = seen
	}
	j.mu.Unlock()

	j.metrics.JanitorRemoved.WithLabelValues(string(reason)).Inc()
	level := logrus.InfoLevel
	if reason == sweep.Finished {
		level = logrus.DebugLevel
	}
	j.log.WithFields(logrus.Fields{"pod": helper.Pod.Name, "reason": reason}).Log(level, "Removed helper pod")
	return nil
}
