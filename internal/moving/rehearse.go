package moving

import (
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/workload"
)

// Rehearse says why the move must not begin, since it would fail or do harm once its data is copied.
func (p *Planner) Rehearse(ctx context.Context, client kubernetes.Interface, m move.Move) error {
	if err := p.CheckEvictions(ctx, client, m); err != nil {
		return err
	}
	return p.CheckAdmission(ctx, client, m)
}

// CheckAdmission sends the move's PVs and evictions as dry runs, and says what the API server refuses. A policy may answer
// each user differently, so only the controller's answer is final. What the client has no permission to send is left out.
func (p *Planner) CheckAdmission(ctx context.Context, client kubernetes.Interface, m move.Move) error {
	for _, v := range m.Volumes {
		if err := tryReplacing(ctx, client, m, v); err != nil {
			return fmt.Errorf("claim %s: %w", v.Source.Claim, err)
		}
	}
	for _, pod := range p.evictedBy(m) {
		err := kube.IgnoreStale(kube.Evict(ctx, client, pod, true))
		if apierrors.IsTooManyRequests(err) {
			continue // The move waits for that to pass.
		}
		evict := authorizationv1.ResourceAttributes{Verb: "create", Resource: "pods", Subresource: "eviction", Namespace: pod.Namespace}
		if err := unlessUnpermitted(ctx, client, err, evict); err != nil {
			return fmt.Errorf("the API server would not evict %s: %w; %s", workload.Describe(pod), err, useNoEvict)
		}
	}
	return nil
}

// tryReplacing tries each form that the move may give the volume's PV. Admission comes before storage, so AlreadyExists is a yes.
func tryReplacing(ctx context.Context, client kubernetes.Interface, m move.Move, v move.Volume) error {
	pvs := client.CoreV1().PersistentVolumes()
	live, err := pvs.Get(ctx, v.Source.PV, metav1.GetOptions{})
	if err != nil {
		return err
	}
	for _, form := range []struct {
		purpose string
		pv      *corev1.PersistentVolume
	}{
		{"for the new directory", m.Switched(v, live)},
		{"that keeps new pods away during the last pass", volume.WithFence(move.Unstored(live), true)},
		{"that is put back if the move fails", move.Unstored(live)},
	} {
		_, err := pvs.Create(ctx, form.pv, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if apierrors.IsAlreadyExists(err) {
			continue
		}
		if err := unlessUnpermitted(ctx, client, err, authorizationv1.ResourceAttributes{Verb: "create", Resource: "persistentvolumes"}); err != nil {
			return fmt.Errorf("the API server would refuse the PV %s: %w", form.purpose, err)
		}
	}
	return nil
}

// unlessUnpermitted returns a call's error, or nil if that only says that the client lacks the permission. A policy can answer Forbidden too.
func unlessUnpermitted(ctx context.Context, client kubernetes.Interface, answer error, permission authorizationv1.ResourceAttributes) error {
	if !apierrors.IsForbidden(answer) {
		return answer
	}
	permitted, err := kube.May(ctx, client, permission)
	if err != nil || !permitted {
		return err
	}
	return answer
}

// Unchecked says what a plan misses for lack of the client's permissions, in one namespace or in all. It is empty if that is nothing.
func Unchecked(ctx context.Context, client kubernetes.Interface, namespace string) (string, error) {
	var unseen []string
	for _, permission := range kube.PlanPermissions(namespace) {
		missing, err := kube.Missing(ctx, client, []kube.Permission{permission})
		if err != nil {
			return "", err
		}
		if len(missing) > 0 {
			unseen = append(unseen, permission.Resource)
		}
	}
	if len(unseen) == 0 {
		return "", nil
	}
	return fmt.Sprintf("without the permission to list %s, the plan may part the claims of a workload that has no pod now, "+
		"or overlook why a pod should not be evicted", strings.Join(unseen, ", ")), nil
}
