package kit

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/test/scrape"
)

// Controllers returns the controller's pods, without those that are being deleted.
func (e *Env) Controllers() []corev1.Pod {
	e.T.Helper()
	pods, err := e.controllers()
	e.Must(err)
	return slices.DeleteFunc(pods, leaving)
}

func leaving(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }

// ReadyContainer returns the ID of a pod's first container, or "" unless that is ready.
func ReadyContainer(pod corev1.Pod) string {
	if statuses := pod.Status.ContainerStatuses; len(statuses) > 0 && statuses[0].Ready {
		return statuses[0].ContainerID
	}
	return ""
}

func (e *Env) controllers() ([]corev1.Pod, error) {
	deployment, err := e.Client.AppsV1().Deployments(e.System).Get(e.Ctx, e.Deployment, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	pods, err := e.Client.CoreV1().Pods(e.System).List(e.Ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(deployment.Spec.Selector)})
	if err != nil {
		return nil, err
	}
	return pods.Items, nil
}

// AwaitController awaits the Deployment's latest version, with every replica ready.
func (e *Env) AwaitController() {
	e.T.Helper()
	e.Await("the controller", func() error {
		deployment, err := e.Client.AppsV1().Deployments(e.System).Get(e.Ctx, e.Deployment, metav1.GetOptions{})
		if err != nil {
			return err
		}
		status, want := deployment.Status, *deployment.Spec.Replicas
		if status.ObservedGeneration != deployment.Generation || status.Replicas != want || status.UpdatedReplicas != want || status.ReadyReplicas != want {
			return fmt.Errorf("%d of %d replicas are ready and %d up to date", status.ReadyReplicas, want, status.UpdatedReplicas)
		}
		// That status is as old as the controller manager's cache, which lags after a restart of the API server.
		pods, err := e.controllers()
		if err != nil {
			return err
		}
		pods = slices.DeleteFunc(pods, leaving)
		unready := slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return ReadyContainer(pod) == "" })
		return Expect(len(pods) == int(want) && !unready, "it has %d pods for %d replicas; some are not ready: %t", len(pods), want, unready)
	})
}

// KillController ends every controller with SIGKILL, and keeps them down until StartController.
func (e *Env) KillController() {
	e.T.Helper()
	e.AwaitController()
	pods := e.Controllers()
	e.replicas = int32(len(pods))
	e.kill(pods, func() { e.scale(0) })
}

// StartController brings back what KillController ended, as new pods, so with no crash back-off.
func (e *Env) StartController() {
	e.T.Helper()
	e.scale(e.replicas)
	e.AwaitController()
}

// MoveController has the controller run on another node, or on that one still.
func (e *Env) MoveController(node string) {
	e.T.Helper()
	pods := e.Controllers()
	if !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName != node }) {
		return
	}
	for i := range pods {
		e.KeepLogs(&pods[i])
	}
	patch := fmt.Appendf(nil, `{"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}, "template": {"spec": {"nodeName": %q}}}}`, node)
	_, err := e.Client.AppsV1().Deployments(e.System).Patch(e.Ctx, e.Deployment, types.MergePatchType, patch, metav1.PatchOptions{})
	e.Must(err)
	e.AwaitController()
}

// KillControllerPod ends one controller with SIGKILL. The Deployment replaces it at once.
func (e *Env) KillControllerPod(pod corev1.Pod) {
	e.T.Helper()
	e.kill([]corev1.Pod{pod}, func() {
		e.Must(e.Client.CoreV1().Pods(e.System).Delete(e.Ctx, pod.Name, metav1.DeleteOptions{}))
	})
}

// kill freezes the pods first, so that they never act on the SIGTERM that their removal brings.
func (e *Env) kill(pods []corev1.Pod, remove func()) {
	e.T.Helper()
	for i := range pods {
		e.Signal(&pods[i], "SIGSTOP")
		e.KeepLogs(&pods[i])
	}
	remove()
	client := e.Client.CoreV1().Pods(e.System)
	for i := range pods {
		e.Await("the removal of "+pods[i].Name, func() error {
			pod, err := client.Get(e.Ctx, pods[i].Name, metav1.GetOptions{})
			return Expect(err == nil && pod.DeletionTimestamp != nil, "it has not begun (%v)", err)
		})
		e.awaitSIGTERM(&pods[i])
		// If the controller manager was slow, the liveness probe has killed it already, which is as good.
		e.Signal(&pods[i], "SIGKILL")
		e.Must(ignoreNotFound(client.Delete(e.Ctx, pods[i].Name, atOnce())))
	}
}

// awaitSIGTERM returns once the kubelet is ending a frozen pod. Until then it would start the container again if that were killed.
func (e *Env) awaitSIGTERM(pod *corev1.Pod) {
	e.T.Helper()
	// The bit 0x4000 of the pending signals is SIGTERM.
	const script = `pid=$(ctr -n k8s.io tasks list | awk -v id="$1" '$1 == id && $3 != "STOPPED" {print $2}')
		[ -z "$pid" ] || grep -qs '^ShdPnd:.*[4-7c-f]...$' "/proc/$pid/status" || echo waits`
	e.Await("the kubelet to end "+pod.Name, func() error {
		return Expect(e.OnNode(pod.Spec.NodeName, script, firstContainerID(pod)) == "", "it has sent no SIGTERM")
	})
}

func (e *Env) scale(replicas int32) {
	e.T.Helper()
	patch := fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicas)
	_, err := e.Client.AppsV1().Deployments(e.System).Patch(e.Ctx, e.Deployment, types.MergePatchType, patch, metav1.PatchOptions{})
	e.Must(err)
}

// KeepLogs saves the logs of a controller that is about to be lost, for ControllerLogs.
func (e *Env) KeepLogs(pod *corev1.Pod) { e.pastLogs.WriteString(e.logsOf(pod)) }

// ControllerLogs returns the logs of the controllers that run, after those of the ones that the test killed.
func (e *Env) ControllerLogs() string {
	e.T.Helper()
	logs := []string{e.pastLogs.String()}
	for _, pod := range e.Controllers() {
		logs = append(logs, e.logsOf(&pod))
	}
	return strings.Join(logs, "")
}

// AwaitLog awaits a line in the controller's log that holds all the texts.
func (e *Env) AwaitLog(texts ...string) {
	e.T.Helper()
	e.Await(fmt.Sprintf("a log line with %q", texts), func() error {
		lines := strings.Split(e.ControllerLogs(), "\n")
		return Expect(slices.ContainsFunc(lines, func(line string) bool { return holdsAll(line, texts) }), "there is none")
	})
}

// Metrics scrapes the first controller.
func (e *Env) Metrics() scrape.Metrics {
	e.T.Helper()
	pods := e.Controllers()
	if len(pods) == 0 {
		e.T.Fatal("no controller runs")
	}
	return e.MetricsOf(pods[0])
}

// MetricsOf scrapes one controller.
func (e *Env) MetricsOf(pod corev1.Pod) scrape.Metrics {
	e.T.Helper()
	metrics, err := scrape.Pod(e.Ctx, e.Client, &pod)
	e.Must(err)
	return metrics
}
