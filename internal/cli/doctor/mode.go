package doctor

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/helperpod/resident"
	"local-path-provisioner/internal/kube/events"
)

// tellMode says how work gets to a node. It follows the trials, which start a resident helper if one can be had.
func (e Exam) tellMode(ctx context.Context, node string) {
	const ownPods = "each operation gets a helper pod"
	check := "node " + node
	if e.Install.Flags.HelperMode != options.ResidentMode {
		e.tell(OK, check, ownPods, "")
		return
	}
	version, err := e.Version()
	if err != nil {
		return // checkConfig has reported it.
	}
	plan := e.Install.PlanResident(version)
	if plan.Unusable != nil {
		e.tell(Warning, check, ownPods+", since "+plan.Unusable.Error(), e.Install.HowToEditConfig())
		return
	}
	selector := podspec.Selector(e.Install.Provisioner).String() + "," + podspec.LabelResident
	pods, err := e.Client.CoreV1().Pods(e.Install.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector, FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		e.cannotCheck(check, err)
		return
	}
	i := slices.IndexFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil
	})
	switch limit := cmp.Or(plan.NoScripts, plan.NoBuiltins); {
	case i < 0:
		e.tell(Warning, check, ownPods+", since "+e.lastFallback(ctx, node), "remove that cause; the controller tries again within ten minutes")
	case limit != nil:
		e.tell(Warning, check, "the resident helper "+pods.Items[i].Name+" leaves some work to helper pods, since "+limit.Error(), e.Install.HowToEditConfig())
	default:
		e.tell(OK, check, "work goes to the resident helper "+pods.Items[i].Name, "")
	}
}

// lastFallback returns the cause that the latest event gave.
func (e Exam) lastFallback(ctx context.Context, node string) string {
	cause := "no resident helper runs; the controller's log says why"
	list, err := e.Client.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "reason=" + events.HelperFallback + ",source=" + e.Install.Provisioner})
	if err != nil {
		return cause
	}
	slices.SortFunc(list.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	for _, event := range list.Items {
		if rest, ok := strings.CutPrefix(event.Message, resident.FallbackPrefix(node)); ok {
			cause = rest
		}
	}
	return cause
}
