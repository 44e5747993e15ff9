package kubetest

import (
	"context"
	"sync"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
)

// Disks is a task.Runner for nodes that have the one base path Base. It asks each task's guard, and changes nothing.
type Disks struct {
	// Vacant has every path but Base reported as missing.
	Vacant bool

	mu      sync.Mutex
	reports map[string]wire.BaseReport
	ran     []task.Task
}

// Show sets what a node's disk reports from now on. By default every volume proves itself.
func (d *Disks) Show(node string, report wire.BaseReport) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.reports == nil {
		d.reports = map[string]wire.BaseReport{}
	}
	d.reports[node] = report
}

// Ran counts the tasks of an action that have run.
func (d *Disks) Ran(action task.Action) (count int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, t := range d.ran {
		if t.Action == action {
			count++
		}
	}
	return count
}

// Run implements task.Runner.
func (d *Disks) Run(ctx context.Context, t task.Task, guard *task.Guard) (result task.Result, err error) {
	if guard != nil && guard.Confirm != nil {
		if err := guard.Confirm(ctx); err != nil {
			return result, err
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ran = append(d.ran, t)
	for _, base := range t.Request.Bases {
		var report wire.BaseReport
		if base.Path == Base {
			report = d.reports[t.Volume.Node.Name]
		}
		report.Path = base.Path
		if d.Vacant && base.Path != Base {
			report.Missing = true
		}
		result.Report.Bases = append(result.Report.Bases, report)
	}
	return result, nil
}
