package kit

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// dumpLines bounds each part of a dump.
const dumpLines = 60

// dump logs what explains a failure. It shows what it can get, since the failure may be the cluster's.
func (e *Env) dump() {
	e.logTail("logs of killed controllers", e.pastLogs.String())
	for _, namespace := range []string{e.Namespace, e.System} {
		e.dumpEvents(namespace, func(*corev1.Event) bool { return true })
		e.dumpPods(namespace)
	}
	e.dumpEvents(metav1.NamespaceDefault, func(event *corev1.Event) bool {
		return strings.Contains(event.Source.Component+event.ReportingController, e.Provisioner)
	})
	for _, machine := range machines() {
		files, _ := onNode(machine, `find "$@" -maxdepth 3 -printf '%M %U:%G %p\n'`, e.Dir, shippedBase).Output()
		e.logTail("files on "+machine, string(files))
	}
}

func (e *Env) dumpEvents(namespace string, wanted func(*corev1.Event) bool) {
	events, err := e.Client.CoreV1().Events(namespace).List(e.Ctx, metav1.ListOptions{})
	if err != nil {
		e.T.Log(err)
		return
	}
	var lines []string
	for _, event := range events.Items {
		routine := event.Type == corev1.EventTypeNormal && slices.Contains([]string{"Pod", "ReplicaSet", "Deployment"}, event.InvolvedObject.Kind)
		if wanted(&event) && !routine {
			lines = append(lines, fmt.Sprintf("%s %s: %s", event.CreationTimestamp.Format("15:04:05"), event.InvolvedObject.Name, describe(&event)))
		}
	}
	slices.Sort(lines)
	e.logTail("events in "+namespace, strings.Join(lines, "\n"))
}

func (e *Env) dumpPods(namespace string) {
	const mostPods = 10
	pods, err := e.Client.CoreV1().Pods(namespace).List(e.Ctx, metav1.ListOptions{})
	if err != nil {
		e.T.Log(err)
		return
	}
	// The controller's name sorts after its helpers'.
	for _, pod := range pods.Items[max(0, len(pods.Items)-mostPods):] {
		e.logTail("pod "+pod.Name, e.logsOf(&pod)+"("+summary(&pod)+")")
	}
}

func (e *Env) logTail(title, text string) {
	if text != "" {
		lines := strings.Split(strings.TrimSpace(text), "\n")
		e.T.Logf("%s:\n%s", title, strings.Join(lines[max(0, len(lines)-dumpLines):], "\n"))
	}
}

func summary(pod *corev1.Pod) string {
	parts := []string{fmt.Sprintf("%s on %q", pod.Status.Phase, pod.Spec.NodeName)}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil {
			parts = append(parts, fmt.Sprintf("%s waits: %s %s", status.Name, waiting.Reason, waiting.Message))
		}
		if ended := status.State.Terminated; ended != nil {
			parts = append(parts, fmt.Sprintf("%s ended with %d", status.Name, ended.ExitCode))
		}
	}
	return strings.Join(parts, ", ")
}
