package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
)

// Observation is read-only work on several sites.
type Observation struct {
	Action task.Action
	Verb   wire.Verb
	// Doing is what the console shows meanwhile.
	Doing string
	// Sites has, for each site, the lists of bases that one helper each gets.
	Sites map[string][][]wire.Base
	// Snapshots is for wire.ListSnapshots.
	Snapshots wire.SnapshotSearch
}

// Observe returns the reports by site. If some sites or bases fail, it returns the rest along with the error.
func (s *Session) Observe(ctx context.Context, inv *Inventory, o Observation) (map[string][]wire.BaseReport, error) {
	if _, err := s.Runner(); err != nil {
		return nil, err
	}
	reports := map[string][]wire.BaseReport{}
	var mu sync.Mutex
	failures := InParallel(s, o.Doing, slices.Sorted(maps.Keys(o.Sites)), func(site string) error {
		bases, err := s.observeSite(ctx, inv, o, site)
		mu.Lock()
		reports[site] = bases
		mu.Unlock()
		if err != nil {
			return fmt.Errorf("%s: %w", SiteName(site), err)
		}
		return nil
	})
	return reports, errors.Join(failures...)
}

func (s *Session) observeSite(ctx context.Context, inv *Inventory, o Observation, site string) ([]wire.BaseReport, error) {
	if err := inv.CheckReachable(site); err != nil {
		return nil, err
	}
	var bases []wire.BaseReport
	var failures []error
	for _, listing := range o.Sites[site] {
		look := task.Observe(o.Action, o.Verb, site, listing, 0)
		look.Request.SnapshotSearch = o.Snapshots
		result, err := s.Run(ctx, look, nil)
		if err != nil {
			return bases, err
		}
		for _, base := range result.Report.Bases {
			if base.Error != "" {
				failures = append(failures, fmt.Errorf("%s: %s", base.Path, copies.Quote(base.Error)))
			}
			bases = append(bases, base)
		}
	}
	return bases, errors.Join(failures...)
}
