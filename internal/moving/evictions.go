package moving

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/workload"
)

const useNoEvict = "with --no-evict (noEvict in a request), the move waits for the pod to end or to be deleted instead"

// evictedBy returns the pods that the move would evict if it were to stop them now. It passes over those of a node that is down.
func (p *Planner) evictedBy(m move.Move) []*corev1.Pod {
	if m.NoEvict || m.Failover {
		return nil
	}
	reachable := slices.DeleteFunc(m.Sources(), func(v volume.Volume) bool { return !p.Cache.Nodes.IsReady(v.Node.Name) })
	return slices.DeleteFunc(p.PodsOf(reachable), func(pod *corev1.Pod) bool { return pod.Status.StartTime == nil || pod.DeletionTimestamp != nil })
}

// CheckEvictions refuses to evict a pod that Kubernetes cannot evict, or whose Job would not survive it.
func (p *Planner) CheckEvictions(ctx context.Context, client kubernetes.Interface, m move.Move) error {
	pods := p.evictedBy(m)
	for _, pod := range pods {
		budgets, err := budgetsOf(ctx, client, pod)
		if err != nil {
			return err
		}
		if len(budgets) > 1 {
			var names []string
			for _, budget := range budgets {
				names = append(names, budget.Name)
			}
			return fmt.Errorf("%s is under more than one disruption budget (%s), and Kubernetes evicts no such pod; leave it under one, or %s",
				workload.Describe(pod), strings.Join(names, ", "), useNoEvict)
		}
		job, err := jobOf(ctx, client, pod)
		if err != nil {
			return err
		}
		if why := failsJob(job, pod, pods); why != "" {
			return fmt.Errorf("evicting %s would fail Job %s for good, since %s; %s", workload.Describe(pod), job.Name, why, useNoEvict)
		}
	}
	return nil
}

// Blockers names each disruption budget that would hold the move until someone changes it. One that only waits for a pod to become
// healthy is not among them. The move may begin all the same: it copies, and then waits while the workload runs.
func (p *Planner) Blockers(ctx context.Context, client kubernetes.Interface, m move.Move) (blockers []string, err error) {
	for _, pod := range p.evictedBy(m) {
		budgets, err := budgetsOf(ctx, client, pod)
		if err != nil {
			return nil, err
		}
		for _, budget := range budgets {
			if why := p.neverAllows(budget, pod); why != "" {
				blockers = append(blockers, fmt.Sprintf("disruption budget %s never allows the eviction of %s, since %s; change the budget, or %s",
					budget.Name, workload.Describe(pod), why, useNoEvict))
			}
		}
	}
	return blockers, nil
}

// budgetsOf returns the budgets that an eviction of the pod is held to. Kubernetes asks none for a pod that is Pending.
func budgetsOf(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod) ([]policyv1.PodDisruptionBudget, error) {
	if pod.Status.Phase == corev1.PodPending {
		return nil, nil
	}
	list, err := client.PolicyV1().PodDisruptionBudgets(pod.Namespace).List(ctx, metav1.ListOptions{})
	if apierrors.IsForbidden(err) {
		return nil, nil // Unchecked says so.
	}
	if err != nil {
		return nil, fmt.Errorf("listing disruption budgets: %w", err)
	}
	return slices.DeleteFunc(list.Items, func(budget policyv1.PodDisruptionBudget) bool { return !covers(budget, pod) }), nil
}

func covers(budget policyv1.PodDisruptionBudget, pod *corev1.Pod) bool {
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	return err == nil && budget.Namespace == pod.Namespace && selector.Matches(labels.Set(pod.Labels))
}

// neverAllows says why the budget would refuse the eviction even if all its pods were healthy.
func (p *Planner) neverAllows(budget policyv1.PodDisruptionBudget, pod *corev1.Pod) string {
	ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
	if policy := budget.Spec.UnhealthyPodEvictionPolicy; !ready && policy != nil && *policy == policyv1.AlwaysAllow {
		return ""
	}
	if c := meta.FindStatusCondition(budget.Status.Conditions, policyv1.DisruptionAllowedCondition); c != nil && c.Reason == policyv1.SyncFailedReason {
		return fmt.Sprintf("Kubernetes cannot count its pods (%s)", c.Message)
	}
	expected, healthy := int(budget.Status.ExpectedPods), int(budget.Status.DesiredHealthy)
	if budget.Status.ObservedGeneration < budget.Generation {
		expected, healthy = p.count(budget)
	}
	switch {
	case expected == 0:
		return "it counts none of its pods, as when they have no owner"
	case healthy >= expected:
		return fmt.Sprintf("it needs %d of %d pods to stay up", healthy, expected)
	}
	return ""
}

// count stands in for the status of a budget that has just been made or changed.
func (p *Planner) count(budget policyv1.PodDisruptionBudget) (expected, healthy int) {
	for i := range p.Pods {
		if workload.Exists(&p.Pods[i]) && covers(budget, &p.Pods[i]) {
			expected++
		}
	}
	// The API server has checked the two values. One that is not set gives 0.
	if budget.Spec.MaxUnavailable != nil {
		down, _ := intstr.GetScaledValueFromIntOrPercent(budget.Spec.MaxUnavailable, expected, true)
		return expected, expected - down
	}
	healthy, _ = intstr.GetScaledValueFromIntOrPercent(budget.Spec.MinAvailable, expected, true)
	return expected, healthy
}

// jobOf returns the Job that runs the pod. That is empty if there is none, or if the client may not see it, which Unchecked says.
func jobOf(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod) (batchv1.Job, error) {
	if owner := metav1.GetControllerOf(pod); owner == nil || owner.Kind != "Job" {
		return batchv1.Job{}, nil
	}
	list, err := client.BatchV1().Jobs(pod.Namespace).List(ctx, metav1.ListOptions{})
	if apierrors.IsForbidden(err) {
		return batchv1.Job{}, nil
	}
	if err != nil {
		return batchv1.Job{}, fmt.Errorf("listing Jobs: %w", err)
	}
	for _, job := range list.Items {
		if metav1.IsControlledBy(pod, &job) {
			return job, nil
		}
	}
	return batchv1.Job{}, nil
}

// failsJob says why the Job would not start the pod again, if that is evicted along with the others. An eviction counts as a failure.
func failsJob(job batchv1.Job, pod *corev1.Pod, evicted []*corev1.Pod) string {
	switch actionOnEviction(job.Spec.PodFailurePolicy) {
	case batchv1.PodFailurePolicyActionIgnore:
		return ""
	case batchv1.PodFailurePolicyActionFailJob, batchv1.PodFailurePolicyActionFailIndex:
		return "its podFailurePolicy says so"
	default:
	}
	failures := job.Status.Failed
	for _, other := range evicted {
		if metav1.IsControlledBy(other, &job) {
			failures++
		}
	}
	if limit := job.Spec.BackoffLimit; limit != nil && failures > *limit {
		return fmt.Sprintf("its backoffLimit of %d leaves no further try", *limit)
	}
	ofIndex, _ := strconv.Atoi(pod.Annotations[batchv1.JobIndexFailureCountAnnotation])
	if limit := job.Spec.BackoffLimitPerIndex; limit != nil && ofIndex >= int(*limit) {
		return fmt.Sprintf("its backoffLimitPerIndex of %d leaves no further try", *limit)
	}
	return ""
}

// actionOnEviction returns that of the first rule to match a pod that has been evicted and ended by SIGTERM or SIGKILL.
func actionOnEviction(policy *batchv1.PodFailurePolicy) batchv1.PodFailurePolicyAction {
	const terminated, killed = 143, 137
	if policy == nil {
		return batchv1.PodFailurePolicyActionCount
	}
	for _, rule := range policy.Rules {
		disrupted := slices.ContainsFunc(rule.OnPodConditions, func(c batchv1.PodFailurePolicyOnPodConditionsPattern) bool {
			return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue
		})
		if disrupted || matchesExit(rule.OnExitCodes, terminated) || matchesExit(rule.OnExitCodes, killed) {
			return rule.Action
		}
	}
	return batchv1.PodFailurePolicyActionCount
}

func matchesExit(codes *batchv1.PodFailurePolicyOnExitCodesRequirement, code int32) bool {
	return codes != nil && slices.Contains(codes.Values, code) == (codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn)
}
