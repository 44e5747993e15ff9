package doctor

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/kube/kubetest"
)

// examOf returns the exam of a controller that has no ready pod, and where its findings are written.
func examOf(objects ...runtime.Object) (Exam, *strings.Builder) {
	var said strings.Builder
	e := Exam{Client: kubetest.Client(objects...), Report: func(f Finding) { fmt.Fprintln(&said, f.Status, f.Check+":", f.Detail, "Fix:", f.Fix) }}
	e.Install.Deployment = &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: "controller"},
		Spec:       appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "controller"}}},
	}
	return e, &said
}

func TestDeadNodeIsNamedWhenItTakesTheControllerWithIt(t *testing.T) {
	dead := kubetest.Node("dead", "dead")
	dead.Status.Conditions[0].Status = corev1.ConditionUnknown
	unschedulable := corev1.PodCondition{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, Message: "0/2 nodes are available"}
	for want, pod := range map[string]*corev1.Pod{
		"its pod c is on dead, which is not Ready": {Spec: corev1.PodSpec{NodeName: "dead"}},
		"0/2 nodes are available":                  {Status: corev1.PodStatus{Conditions: []corev1.PodCondition{unschedulable}}},
	} {
		pod.ObjectMeta = metav1.ObjectMeta{Namespace: "system", Name: "c", Labels: map[string]string{"app": "controller"}}
		e, said := examOf(pod, dead, kubetest.Node("alive", "alive"))
		sound := e.checkController(t.Context())
		got := said.String()
		if sound || !strings.Contains(got, want) || !strings.Contains(got, "FAILED node dead: it is not Ready") ||
			strings.Contains(got, "alive") || strings.Contains(got, "below") {
			t.Errorf("want %q and a failure for the dead node alone, and got:\n%s", want, got)
		}
	}
}
