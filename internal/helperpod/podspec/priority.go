package podspec

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
)

const (
	nodeCritical    = "system-node-critical"
	clusterCritical = "system-cluster-critical"
)

// canWait are the actions that change a disk and free no space on it.
var canWait = []task.Action{task.Create, task.Move, task.Import, task.Record, task.Snapshot, task.Standby}

// SetPriority gives a helper a critical priority class only where that is worth its cost. A kubelet that is short of
// disk admits no other pod. But on a node that is at its limit on pods, it evicts a workload to admit a critical one.
func SetPriority(spec *corev1.PodSpec, t task.Task, underPressure bool) {
	critical := spec.PriorityClassName == nodeCritical || spec.PriorityClassName == clusterCritical
	switch {
	case underPressure && !critical:
		spec.PriorityClassName, spec.Priority, spec.PreemptionPolicy = nodeCritical, nil, nil
	case !underPressure && (t.ReadsOnly() || slices.Contains(canWait, t.Action) && critical):
		spec.PriorityClassName, spec.Priority, spec.PreemptionPolicy = "", nil, nil
	}
}

// SetResidentPriority gives a resident helper the priority of a delete, since it frees space.
func SetResidentPriority(spec *corev1.PodSpec, underPressure bool) {
	SetPriority(spec, task.Task{Action: task.Delete, Volume: anyDirectory}, underPressure)
}
