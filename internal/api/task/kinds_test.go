package task_test

import (
	"fmt"
	"strings"
	"testing"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestThousandVolumesFitInPods(t *testing.T) {
	for nameLength, wantPods := range map[int]int{100: 1, 250: 2} {
		var volumes []volume.Volume
		for i := range 1000 {
			volumes = append(volumes, kubetest.Volume("db", "n", fmt.Sprint(strings.Repeat("x", nameLength), i)))
		}
		lists, listed := task.Listings(volumes), 0
		for _, bases := range lists {
			// This fails for a pod that the API server would refuse as too large.
			kubetest.Helper(t, task.Observe(task.Survey, wire.Survey, "n", bases, 0))
			listed += len(bases[0].Volumes)
		}
		if len(lists) != wantPods || listed != len(volumes) {
			t.Errorf("names of %d bytes: %d pods list %d volumes", nameLength, len(lists), listed)
		}
	}
}
