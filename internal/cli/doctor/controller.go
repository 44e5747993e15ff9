package doctor

import (
	"context"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/helperpod"
)

func (e Exam) checkController(ctx context.Context) bool {
	const check = "controller"
	d := e.Install.Deployment
	switch {
	case d.Spec.Replicas != nil && *d.Spec.Replicas == 0:
		return e.tell(Failed, check, "Deployment "+e.Install.Name()+" is scaled to 0",
			fmt.Sprintf("kubectl -n %s scale deployment %s --replicas=1", d.Namespace, d.Name))
	case d.Status.ReadyReplicas == 0:
		return e.tell(Failed, check, "Deployment "+e.Install.Name()+" has no ready pod"+e.whyNotReady(ctx, d),
			fmt.Sprintf("fix the failures below, or what `kubectl -n %s logs deployment/%s` shows", d.Namespace, d.Name))
	}
	return e.tell(OK, check, fmt.Sprintf("Deployment %s serves %s with %s", e.Install.Name(), e.Install.Provisioner, e.Install.OwnImage), "")
}

func (e Exam) whyNotReady(ctx context.Context, d *appsv1.Deployment) string {
	for _, condition := range d.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure {
			return ": " + condition.Message
		}
	}
	pods, err := e.Client.CoreV1().Pods(d.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(d.Spec.Selector)})
	if err != nil {
		return ""
	}
	for i := range pods.Items {
		if cause := obstacle(&pods.Items[i]); cause != "" {
			return ": " + cause
		}
	}
	return ""
}

// obstacle returns what a pod's status says keeps it from running, if anything.
func obstacle(pod *corev1.Pod) string {
	for _, status := range pod.Status.ContainerStatuses {
		if waiting := status.State.Waiting; waiting != nil && waiting.Message != "" {
			return waiting.Reason + ": " + waiting.Message
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Reason == corev1.PodReasonUnschedulable {
			return condition.Message
		}
	}
	return ""
}

// checkAdmission shows the API server a helper pod, without making it.
func (e Exam) checkAdmission(ctx context.Context, version *config.Version) bool {
	const check = "helper pod"
	v := volume.Volume{PV: trialPrefix + "admission", Base: "/doctor", Path: "/doctor/" + trialPrefix + "admission"}
	t := task.On(task.Create, v)
	t.Steps = []task.Step{{Script: task.Setup}}
	pod, err := e.Install.Build(version, t)
	if err != nil {
		return e.tell(Failed, check, err.Error(), e.configMap())
	}
	_, err = e.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err == nil {
		return e.tell(OK, check, "Pod Security and quotas admit it to namespace "+pod.Namespace, "")
	}
	fix := "change " + config.KeyTemplate + " (" + e.configMap() + "), or the policy that refuses it"
	switch text := err.Error(); {
	case strings.Contains(text, "violates PodSecurity"):
		fix = fmt.Sprintf("kubectl label --overwrite namespace %s pod-security.kubernetes.io/enforce=privileged", pod.Namespace)
	case strings.Contains(text, "service account"):
		fix = fmt.Sprintf("kubectl -n %s create serviceaccount %s", pod.Namespace, e.Install.ServiceAccount)
	case strings.Contains(text, "quota"):
		fix = fmt.Sprintf("raise the ResourceQuota of namespace %s, or set resources in %s", pod.Namespace, config.KeyTemplate)
	}
	return e.tell(Failed, check, helperpod.LastLines(err.Error()), fix)
}
