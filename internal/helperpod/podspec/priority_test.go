package podspec

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

func TestHelperIsCriticalOnlyWhereItMustBe(t *testing.T) {
	v := volume.Volume{PV: "pvc-db", Base: "/base", Path: "/base/pvc-db"}
	create, teardown, survey := task.ForCreate(v, volume.Owner{}), task.ForDelete(v), task.Observe(task.Survey, wire.Survey, "n", nil, 0)
	for _, c := range []struct {
		task                     task.Task
		template, calm, pressure string
	}{
		{create, nodeCritical, "", nodeCritical},
		{create, "storage", "storage", nodeCritical},
		{teardown, clusterCritical, clusterCritical, clusterCritical},
		{teardown, "", "", nodeCritical},
		{survey, nodeCritical, "", nodeCritical},
		{survey, "", "", nodeCritical},
		{task.Locate(v), nodeCritical, "", nodeCritical},
	} {
		for underPressure, want := range map[bool]string{false: c.calm, true: c.pressure} {
			spec := corev1.PodSpec{PriorityClassName: c.template}
			SetPriority(&spec, c.task, underPressure)
			if spec.PriorityClassName != want {
				t.Errorf("%s from %q, under pressure %v: got %q, want %q", c.task.Action, c.template, underPressure, spec.PriorityClassName, want)
			}
		}
	}
}
