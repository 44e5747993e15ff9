package task_test

import (
	"fmt"
	"strings"
	"testing"

	"local-path-provisioner/internal/clustertest"
	"local-path-provisioner/internal/nodework"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/task"
)

func TestThousandVolumesFitInPods(t *testing.T) {
	for nameLength, wantPods := range map[int]int{100: 1, 250: 2} {
		var volumes []record.Volume
		for i := range 1000 {
			volumes = append(volumes, clustertest.Volume("db", "n", fmt.Sprint(strings.Repeat("x", nameLength), i)))
		}
		lists, listed := task.Listings(volumes), 0
		for _, bases := range lists {
			// This fails for a pod that the API server would refuse as too large.
			clustertest.Helper(t, task.Observe(task.Survey, nodework.Survey, "n", bases, 0))
			listed += len(bases[0].Volumes)
		}
		if len(lists) != wantPods || listed != len(volumes) {
			t.Errorf("names of %d bytes: %d pods list %d volumes", nameLength, len(lists), listed)
		}
	}
}
