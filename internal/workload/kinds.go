package workload

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
)

// lister lists the workloads of one kind.
type lister func(ctx context.Context, client kubernetes.Interface, namespace string) ([]workload, error)

func deployments(ctx context.Context, client kubernetes.Interface, namespace string) (found []workload, err error) {
	list, err := client.AppsV1().Deployments(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, item := range list.Items {
		found = append(found, workload{ObjectMeta: item.ObjectMeta, kind: "Deployment", template: item.Spec.Template})
	}
	return found, nil
}

// replicaSets leaves out the history that an owner keeps: all of a Deployment's, and all but the newest of another owner's.
func replicaSets(ctx context.Context, client kubernetes.Interface, namespace string) (found []workload, err error) {
	list, err := client.AppsV1().ReplicaSets(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(list.Items, func(a, b appsv1.ReplicaSet) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	owners := sets.New[string]()
	for _, item := range list.Items {
		if owner := metav1.GetControllerOf(&item); owner != nil {
			if owner.Kind == "Deployment" || owners.Has(string(owner.UID)) {
				continue
			}
			owners.Insert(string(owner.UID))
		}
		found = append(found, workload{ObjectMeta: item.ObjectMeta, kind: "ReplicaSet", template: item.Spec.Template})
	}
	return found, nil
}

func statefulSets(ctx context.Context, client kubernetes.Interface, namespace string) (found []workload, err error) {
	list, err := client.AppsV1().StatefulSets(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, item := range list.Items {
		w := workload{ObjectMeta: item.ObjectMeta, kind: "StatefulSet", template: item.Spec.Template}
		for _, claim := range item.Spec.VolumeClaimTemplates {
			w.claimTemplates = append(w.claimTemplates, claim.Name)
		}
		found = append(found, w)
	}
	return found, nil
}

func daemonSets(ctx context.Context, client kubernetes.Interface, namespace string) (found []workload, err error) {
	list, err := client.AppsV1().DaemonSets(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, item := range list.Items {
		// Kubernetes lets the pods of a DaemonSet run on a cordoned node.
		spec := &item.Spec.Template.Spec
		spec.Tolerations = append(spec.Tolerations, corev1.Toleration{Key: corev1.TaintNodeUnschedulable, Operator: corev1.TolerationOpExists})
		found = append(found, workload{ObjectMeta: item.ObjectMeta, kind: "DaemonSet", template: item.Spec.Template})
	}
	return found, nil
}

// jobs leaves out those that have ended, since they make no more pods.
func jobs(ctx context.Context, client kubernetes.Interface, namespace string) (found []workload, err error) {
	list, err := client.BatchV1().Jobs(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, item := range list.Items {
		ended := slices.ContainsFunc(item.Status.Conditions, func(c batchv1.JobCondition) bool {
			return (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) && c.Status == corev1.ConditionTrue
		})
		if !ended {
			found = append(found, workload{ObjectMeta: item.ObjectMeta, kind: "Job", template: item.Spec.Template})
		}
	}
	return found, nil
}

func cronJobs(ctx context.Context, client kubernetes.Interface, namespace string) (found []workload, err error) {
	list, err := client.BatchV1().CronJobs(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, item := range list.Items {
		found = append(found, workload{ObjectMeta: item.ObjectMeta, kind: "CronJob", template: item.Spec.JobTemplate.Spec.Template})
	}
	return found, nil
}
