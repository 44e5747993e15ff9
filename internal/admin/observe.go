package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	utilrand "k8s.io/apimachinery/pkg/util/rand"

	"local-path-provisioner/internal/nodework"
	"local-path-provisioner/internal/task"
)

// What the helpers of these commands are labelled with.
const (
	actionUsage   task.Action = "usage"
	actionScan    task.Action = "scan"
	actionRestore task.Action = "restore"
	actionRemove  task.Action = "remove"
)

const sitesAtOnce = 16

// run runs a task under a name of its own, so that two admins do not take over each other's helpers.
func (s *session) run(ctx context.Context, t task.Task) (task.Result, error) {
	runner, err := s.runner()
	if err != nil {
		return task.Result{}, err
	}
	t.Subject += "-" + utilrand.String(5)
	t.Notify = func(notice task.Notice) { s.note("%s", notice.Message) }
	return runner.Run(ctx, t)
}

// observation is read-only work: for each site, the lists of bases that one helper each gets.
type observation struct {
	action task.Action
	verb   nodework.Verb
	doing  string
	sites  map[string][][]nodework.Base
}

// observe returns the reports by site. If some sites or bases fail, it returns the rest along with the error.
func (s *session) observe(ctx context.Context, inv *inventory, o observation) (map[string][]nodework.BaseReport, error) {
	if _, err := s.runner(); err != nil {
		return nil, err
	}
	var finished atomic.Int32
	defer s.busy(func() string { return fmt.Sprintf("%s: %d of %d nodes done", o.doing, finished.Load(), len(o.sites)) })()

	sites := slices.Sorted(maps.Keys(o.sites))
	reports, failures := map[string][]nodework.BaseReport{}, make([]error, len(sites))
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(sitesAtOnce)
	for i, site := range sites {
		group.Go(func() error {
			defer finished.Add(1)
			bases, err := s.observeSite(ctx, inv, o, site)
			if err != nil {
				failures[i] = fmt.Errorf("%s: %w", siteName(site), err)
			}
			mu.Lock()
			defer mu.Unlock()
			reports[site] = bases
			return nil
		})
	}
	_ = group.Wait() // Each site's error is in failures.
	return reports, errors.Join(failures...)
}

func (s *session) observeSite(ctx context.Context, inv *inventory, o observation, site string) ([]nodework.BaseReport, error) {
	if err := inv.reachable(site); err != nil {
		return nil, err
	}
	var bases []nodework.BaseReport
	var failures []error
	for _, listing := range o.sites[site] {
		result, err := s.run(ctx, task.Observe(o.action, o.verb, site, listing, 0))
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
