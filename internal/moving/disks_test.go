package moving

import (
	"context"
	"testing"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
)

// amended changes each report of another runner.
type amended struct {
	task.Runner
	amend func(node string, report *wire.BaseReport)
}

func (a amended) Run(ctx context.Context, t task.Task, guard *task.Guard) (task.Result, error) {
	result, err := a.Runner.Run(ctx, t, guard)
	for i := range result.Report.Bases {
		a.amend(t.Volume.Node.Name, &result.Report.Bases[i])
	}
	return result, err
}

func TestTargetMustBeAbleToEnforceTheLimit(t *testing.T) {
	for enforce, want := range map[string]string{"true": `/base on large cannot enforce the volume's size limit: "no quotas"`, "false": ""} {
		p := plannerFor(t, func(s *scene) {
			s.free = freeBytes{"large": 1 << 30, "small": 1 << 30}
			s.more = append(s.more, &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "class"}, Parameters: map[string]string{"enforceSize": enforce}})
		})
		p.AllowQuotas, p.Runner = true, amended{p.Runner, func(node string, report *wire.BaseReport) {
			if node == "large" {
				report.SizeLimits = "no quotas"
			}
		}}
		_, err := p.Plan(t.Context(), "pvc-c", move.Request{Node: "large"})
		wantError(t, "enforceSize "+enforce, err, want)
		_, err = p.Plan(t.Context(), "pvc-c", move.Request{Node: "small"})
		wantError(t, "enforceSize "+enforce+", to a node with quotas", err, "")
	}
}

func TestCompressedSourceNeedsItsFullSize(t *testing.T) {
	p := plannerFor(t, func(*scene) {})
	p.Runner = amended{p.Runner, func(node string, report *wire.BaseReport) {
		if node == "old" {
			report.Apparent = map[string]int64{"c": 40}
		}
	}}
	_, err := p.Plan(t.Context(), "pvc-c", move.Request{Node: "small"})
	wantError(t, "the plan", err, "it needs 40 B, and /base on small has 25 B free")
}
