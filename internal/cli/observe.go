package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	utilrand "k8s.io/apimachinery/pkg/util/rand"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
)

// What the helpers of these commands are labelled with.
const (
	actionUsage   task.Action = "usage"
	actionScan    task.Action = "scan"
	actionRestore task.Action = "restore"
	actionRemove  task.Action = "remove"
)

// Run runs a task under a name of its own, so that two admins do not take over each other's helpers.
func (s *session) Run(ctx context.Context, t task.Task, guard *task.Guard) (task.Result, error) {
	runner, err := s.runner()
	if err != nil {
		return task.Result{}, err
	}
	t.Subject += "-" + utilrand.String(5)
	t.About = t.Volume.Ref()
	return runner.Run(ctx, t, guard)
}

// observation is read-only work: for each site, the lists of bases that one helper each gets.
type observation struct {
	action task.Action
	verb   wire.Verb
	doing  string
	sites  map[string][][]wire.Base
}

// observe returns the reports by site. If some sites or bases fail, it returns the rest along with the error.
func (s *session) observe(ctx context.Context, inv *inventory, o observation) (map[string][]wire.BaseReport, error) {
	if _, err := s.runner(); err != nil {
		return nil, err
	}
	reports := map[string][]wire.BaseReport{}
	var mu sync.Mutex
	failures := inParallel(s.console, o.doing, slices.Sorted(maps.Keys(o.sites)), func(site string) error {
		bases, err := s.observeSite(ctx, inv, o, site)
		mu.Lock()
		defer mu.Unlock()
		if reports[site] = bases; err != nil {
			return fmt.Errorf("%s: %w", siteName(site), err)
		}
		return nil
	})
	return reports, errors.Join(failures...)
}

func (s *session) observeSite(ctx context.Context, inv *inventory, o observation, site string) ([]wire.BaseReport, error) {
	if err := inv.reachable(site); err != nil {
		return nil, err
	}
	var bases []wire.BaseReport
	var failures []error
	for _, listing := range o.sites[site] {
		result, err := s.Run(ctx, task.Observe(o.action, o.verb, site, listing, 0), nil)
		if err != nil {
			return bases, err
		}
		for _, base := range result.Report.Bases {
			if base.Error != "" {
				failures = append(failures, fmt.Errorf("%s: %s", base.Path, printable(base.Error)))
			}
			bases = append(bases, base)
		}
	}
	return bases, errors.Join(failures...)
}
