package pods

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
)

func TestQuotaThatRefusesThePriorityClassIsNamed(t *testing.T) {
	client := fake.NewClientset()
	client.PrependReactor("create", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
		refusal := apierrors.NewForbidden(corev1.Resource("pods"), "helper", nil)
		refusal.ErrStatus.Message = "insufficient quota to match these scopes: [{PriorityClass In [system-node-critical system-cluster-critical]}]"
		return true, nil, refusal
	})
	_, err := In(client, "system").Start(t.Context(), &corev1.Pod{Spec: corev1.PodSpec{PriorityClassName: "system-node-critical"}})
	if err == nil || !strings.Contains(err.Error(), "priority class system-node-critical needs a ResourceQuota") {
		t.Errorf("got %v", err)
	}
}
