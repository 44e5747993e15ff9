package moving

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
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

func TestCompressedSourceNeedsItsFullSizeWhereNothingCompresses(t *testing.T) {
	for name, c := range map[string]struct {
		limited, compresses bool
		free                int64
		want                string
	}{
		"too little space":  {false, false, 2 << 20, "it needs 3.0 MiB, and /base on small has 2.0 MiB free"},
		"enough space":      {false, false, 3 << 20, ""},
		"compressed again":  {true, true, 2 << 20, ""},
		"too small a limit": {true, false, 3 << 20, "it would take 3.0 MiB in /base on small, which does not compress"},
	} {
		v := kubetest.Volume("d", "old", "d")
		if c.limited {
			v.EnforceSize, v.LimitID = true, "qgroup-1"
		}
		p := plannerFor(t, func(s *scene) {
			s.free["small"], s.more = c.free, []runtime.Object{kubetest.Claim(v), kubetest.PV(v, corev1.VolumeBound)}
		})
		p.AllowQuotas, p.Runner = true, amended{p.Runner, func(node string, report *wire.BaseReport) {
			report.Compresses = node == "old" || c.compresses
			if node == "old" {
				report.Apparent = map[string]int64{"d": 3 << 20}
			}
		}}
		_, err := p.Plan(t.Context(), v.PV, move.Request{Node: "small"})
		wantError(t, name, err, c.want)
	}
}
