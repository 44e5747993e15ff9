package kit

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Helpers returns the install's helper pods whose labels match all the selectors, such as ActionLabel+"=create".
func (e *Env) Helpers(selectors ...string) []corev1.Pod {
	e.T.Helper()
	selector := strings.Join(append([]string{ActionLabel}, selectors...), ",")
	pods, err := e.Client.CoreV1().Pods(e.System).List(e.Ctx, metav1.ListOptions{LabelSelector: selector})
	e.Must(err)
	return pods.Items
}

// ActionLabel says what a helper pod does.
const ActionLabel = "local.path.provisioner/action"

// AwaitHelper awaits a helper pod for an action that has reached a phase, or with "" any.
func (e *Env) AwaitHelper(action string, phase corev1.PodPhase) *corev1.Pod {
	e.T.Helper()
	var found corev1.Pod
	e.Await(fmt.Sprintf("a %s helper %s", action, phase), func() error {
		pods := e.Helpers(ActionLabel + "=" + action)
		for _, found = range pods {
			if phase == "" || found.Status.Phase == phase {
				return nil
			}
		}
		return fmt.Errorf("there are %d in other phases", len(pods))
	})
	return &found
}

// AwaitNoHelpers awaits the removal of the install's last helper pod.
func (e *Env) AwaitNoHelpers() {
	e.T.Helper()
	e.Await("the helper pods to go", func() error {
		pods := e.Helpers()
		if len(pods) > 0 {
			return fmt.Errorf("%d are left, such as %s (%s)", len(pods), pods[0].Name, pods[0].Status.Phase)
		}
		marks := e.Marks()
		return Expect(len(marks) == 0, "creates are marked as unfinished: %q", marks)
	})
}
