//go:build scale

package scale

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

const nodePrefix = "simulated-"

func nodeName(number int) string { return fmt.Sprint(nodePrefix, number) }

// simulateNodes registers nodes, and stands in for their kubelets: each helper pod succeeds at once, or runs if it is resident.
func simulateNodes(e *kit.Env, count int) {
	model, err := e.Client.CoreV1().Nodes().Get(e.Ctx, kit.Node1, metav1.GetOptions{})
	e.Must(err)
	var group errgroup.Group
	group.SetLimit(16)
	for number := range count {
		group.Go(func() error {
			_, err := e.Client.CoreV1().Nodes().Create(e.Ctx, simulatedNode(model, number), metav1.CreateOptions{})
			return err
		})
	}
	e.Must(group.Wait())
	e.T.Logf("%d nodes registered", count)

	residents := simulateResidents(e)
	onChange(e, "pods", e.System, &corev1.Pod{}, func(pod *corev1.Pod) {
		if strings.HasPrefix(pod.Spec.NodeName, nodePrefix) && pod.Status.Phase == corev1.PodPending {
			go start(e, pod.DeepCopy(), residents)
		}
	})
}

// simulatedNode is as large as a real one in a busy cluster, most of which is its list of images.
func simulatedNode(model *corev1.Node, number int) *corev1.Node {
	const imagesReported = 50
	node := model.DeepCopy()
	node.ObjectMeta = metav1.ObjectMeta{Name: nodeName(number), Labels: node.Labels, Annotations: node.Annotations}
	node.Labels[corev1.LabelHostname] = node.Name
	node.Labels[corev1.LabelTopologyZone] = fmt.Sprint("zone-", number%3)
	node.Status.Addresses, node.Status.Images = nil, nil
	for i := range imagesReported {
		name := fmt.Sprint("images.example.test/team/application-", i)
		names := []string{name + ":v1.0.0", fmt.Sprintf("%s@sha256:%x", name, sha256.Sum256([]byte(name)))}
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: names, SizeBytes: 100 << 20})
	}
	return node
}

func start(e *kit.Env, pod *corev1.Pod, residents residentHelpers) {
	if pod.Labels[kit.ResidentLabel] != "" {
		residents.run(pod)
	} else {
		said := message(pod.Annotations["local.path.provisioner/file-request"])
		pod.Status.Phase = corev1.PodSucceeded
		pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses = succeeded(pod.Spec.InitContainers, ""), succeeded(pod.Spec.Containers, said)
	}
	ctx := e.T.Context()
	_, err := e.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	// After a conflict the newer version comes through the watch.
	if err != nil && ctx.Err() == nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		e.T.Errorf("starting %s: %v", pod.Name, err)
	}
}

// message answers a request to look at base paths: each is on an empty disk of a terabyte.
func message(encoded string) string {
	var request wire.Request
	if json.Unmarshal([]byte(encoded), &request) != nil || len(request.Bases) == 0 {
		return ""
	}
	var report wire.Report
	for _, base := range request.Bases {
		report.Bases = append(report.Bases, wire.BaseReport{Path: base.Path, Filesystem: "1", TotalBytes: 1 << 40, FreeBytes: 1 << 40})
	}
	return wire.ReportPrefix + kit.JSON(report)
}

func succeeded(containers []corev1.Container, message string) []corev1.ContainerStatus {
	var statuses []corev1.ContainerStatus
	for _, container := range containers {
		ended := &corev1.ContainerStateTerminated{Reason: "Completed", Message: message, StartedAt: metav1.Now(), FinishedAt: metav1.Now()}
		statuses = append(statuses, corev1.ContainerStatus{Name: container.Name, Image: container.Image, State: corev1.ContainerState{Terminated: ended}})
	}
	return statuses
}
