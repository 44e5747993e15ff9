package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

func (e Exam) checkController(ctx context.Context) bool {
	const check = "controller"
	d := e.Install.Deployment
	switch {
	case d.Spec.Replicas != nil && *d.Spec.Replicas == 0:
		return e.tell(Failed, check, "Deployment "+e.Install.Name()+" is scaled to 0",
			e.Install.HowToSet("replicaCount=1", fmt.Sprintf("kubectl -n %s scale deployment %s --replicas=1", d.Namespace, d.Name)))
	case d.Status.ReadyReplicas == 0:
		down := e.nodesNotReady(ctx)
		cause, fix := e.whyNotReady(ctx, d, down)
		e.tell(Failed, check, "Deployment "+e.Install.Name()+" has no ready pod"+cause, fix)
		// No node is tried without a controller, and one that is down may be the cause.
		for _, node := range down {
			if e.Node == "" || e.Node == node {
				e.tellNotReady(node)
			}
		}
		return false
	}
	return e.tell(OK, check, fmt.Sprintf("Deployment %s serves %s with %s", e.Install.Name(), e.Install.Provisioner, e.Install.OwnImage), "")
}

// nodesNotReady only adds to a failure, so it returns none if the nodes cannot be listed.
func (e Exam) nodesNotReady(ctx context.Context) (names []string) {
	nodes, err := e.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	for i := range nodes.Items {
		if node := &nodes.Items[i]; !kube.Ready(node) && !kube.Windows(node) {
			names = append(names, node.Name)
		}
	}
	return names
}

// whyNotReady returns a cause that begins with a colon, or "", and what to do about it.
func (e Exam) whyNotReady(ctx context.Context, d *appsv1.Deployment, down []string) (cause, fix string) {
	for _, condition := range d.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure {
			return ": " + condition.Message, "remove that cause, and the Deployment starts its pod"
		}
	}
	fix = fmt.Sprintf("fix what `kubectl -n %s logs deployment/%s` shows", d.Namespace, d.Name)
	pods, err := e.Client.CoreV1().Pods(d.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(d.Spec.Selector)})
	if err != nil {
		return "", fix
	}
	// A pod that is being deleted says less than the one that is to replace it.
	for _, pod := range slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }) {
		if slices.Contains(down, pod.Spec.NodeName) {
			return fmt.Sprintf(": its pod %s is on %s, which is not Ready", pod.Name, pod.Spec.NodeName),
				fmt.Sprintf("bring %s back, or have the pod start on another node: kubectl -n %s delete pod %s --wait=false", pod.Spec.NodeName, d.Namespace, pod.Name)
		}
		if cause := obstacle(&pod); cause != "" && pod.Spec.NodeName == "" {
			return ": " + cause, "give it a node that is Ready and that it may run on"
		} else if cause != "" {
			return ": " + cause, fix
		}
	}
	return "", fix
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
		return e.tell(Failed, check, err.Error(), e.Install.HowToEditConfig())
	}
	_, err = e.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err == nil {
		return e.tell(OK, check, "Pod Security and quotas admit it to namespace "+pod.Namespace, "")
	}
	fix := "change " + config.KeyTemplate + " (" + e.Install.HowToEditConfig() + "), or the policy that refuses it"
	switch text := err.Error(); {
	case strings.Contains(text, "violates PodSecurity"):
		fix = fmt.Sprintf("kubectl label --overwrite namespace %s pod-security.kubernetes.io/enforce=privileged", pod.Namespace)
	case strings.Contains(text, "service account"):
		fix = fmt.Sprintf("kubectl -n %s create serviceaccount %s", pod.Namespace, e.Install.ServiceAccount)
	case strings.Contains(text, "quota"):
		fix = fmt.Sprintf("raise the ResourceQuota of namespace %s, or set resources in %s", pod.Namespace, config.KeyTemplate)
	}
	return e.tell(Failed, check, wire.LastLines(err.Error()), fix)
}
