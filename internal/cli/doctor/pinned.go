package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/util"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// checkPinnedPods finds the claims that wait for the scheduler to place a pod which it never sees.
func (e Exam) checkPinnedPods(ctx context.Context, classes []soundClass) {
	if e.Install.Flags.WatchPods {
		return
	}
	pods, err := e.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: kube.PendingOnANode})
	if err != nil {
		e.cannotCheck("pods", err)
		return
	}
	for _, pod := range pods.Items {
		for _, key := range kube.ClaimsOf(&pod) {
			_, name, _ := strings.Cut(key, "/")
			claim, err := e.Client.CoreV1().PersistentVolumeClaims(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
			if err != nil || !kube.AwaitsNode(claim) ||
				!slices.ContainsFunc(classes, func(c soundClass) bool { return c.Name == util.GetPersistentVolumeClaimClass(claim) && c.WaitsForPod() }) {
				continue
			}
			e.tell(Warning, "claim "+key, fmt.Sprintf("its pod %s has a spec.nodeName, so the scheduler never chooses a node for the volume", pod.Name),
				fmt.Sprintf("kubectl -n %s annotate pvc %s %s=%s; the chart value watchPods does that for every such pod",
					pod.Namespace, name, volume.AnnSelectedNode, pod.Spec.NodeName))
		}
	}
}
