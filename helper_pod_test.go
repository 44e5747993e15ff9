package main

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/clustertest"
	"local-path-provisioner/internal/layout"
	"local-path-provisioner/internal/nodework"
	"local-path-provisioner/internal/slots"
	"local-path-provisioner/internal/task"
)

func TestWorkOnADirectoryWithNoRecordGetsTheNextSlot(t *testing.T) {
	v := clustertest.Volume("db", "n", "pvc-db")
	fresh := task.ForCreate(v, layout.Owner{})
	again := fresh
	again.Touched = true
	for name, c := range map[string]struct {
		task      task.Task
		overtaken bool
	}{
		"first try": {task: fresh, overtaken: true},
		"later try": {task: again},
		"rollback":  {task: task.On(task.Rollback, v, nodework.Rollback)},
	} {
		t.Run(name, func(t *testing.T) {
			// Informers that ran would race with the test that replaces klog's logger.
			cache := cluster.New(clustertest.Client(), clustertest.Log(), clustertest.System, clustertest.Provisioner)
			if err := cache.Nodes.Informer.GetStore().Add(clustertest.Node("n", "n")); err != nil {
				t.Fatal(err)
			}
			h := &helperPods{helpers: cache.Helpers, nodes: cache.Nodes, slots: slots.New(cache.Helpers, 1)}
			release := h.slots.Take("n", "holder", slots.Create)
			waiting, resume := make(chan struct{}), make(chan struct{})
			// The run asks this when it has found no slot, and is held there while another tries.
			c.task.Wanted = func() error {
				close(waiting)
				<-resume
				return context.Canceled
			}
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "ours"}, Spec: corev1.PodSpec{NodeName: "n"}}
			go func() { _ = (&helperRun{helperPods: h, task: c.task}).takeSlot(t.Context(), pod) }()
			defer close(resume)
			<-waiting
			release()
			if overtaken := h.slots.Take("n", "other", slots.Create) != nil; overtaken != c.overtaken {
				t.Errorf("another pod got the slot: %v", overtaken)
			}
		})
	}
}
