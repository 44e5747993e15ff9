package helperpod

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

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
			if setPriority(&spec, c.task, underPressure); spec.PriorityClassName != want {
				t.Errorf("%s from %q, under pressure %v: got %q, want %q", c.task.Action, c.template, underPressure, spec.PriorityClassName, want)
			}
		}
	}
}

func TestQuotaThatRefusesThePriorityClassIsNamed(t *testing.T) {
	client := fake.NewClientset()
	client.PrependReactor("create", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
		refusal := apierrors.NewForbidden(corev1.Resource("pods"), "helper", nil)
		refusal.ErrStatus.Message = "insufficient quota to match these scopes: [{PriorityClass In [system-node-critical system-cluster-critical]}]"
		return true, nil, refusal
	})
	_, err := In(client, "system").Start(t.Context(), &corev1.Pod{Spec: corev1.PodSpec{PriorityClassName: nodeCritical}})
	if err == nil || !strings.Contains(err.Error(), "priority class system-node-critical needs a ResourceQuota") {
		t.Errorf("got %v", err)
	}
}
