package cli

import (
	"context"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/moving"
)

func (s *session) newMovePlanner(ctx context.Context) (*moving.Planner, error) {
	if !s.install.Flags.AllowMove {
		return nil, move.ErrNotAllowed
	}
	version, err := s.version()
	if err != nil {
		return nil, err
	}
	inv, err := s.listHolders(ctx)
	if err != nil {
		return nil, err
	}
	p := &moving.Planner{State: inv.owners, Config: version.Config, Runner: s, AllowQuotas: s.install.AllowQuotas}
	if p.Pods, err = kube.LivePods(ctx, s.client, metav1.NamespaceAll); err != nil {
		return nil, err
	}
	sets, err := s.client.AppsV1().StatefulSets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for i := range sets.Items {
		p.Pods = append(p.Pods, absentReplicas(&sets.Items[i], inv.cache.Claims.List(), p.Pods)...)
	}
	return p, nil
}

// absentReplicas returns the pods that a StatefulSet would make for its claims that have none, as when it is scaled down.
// Their claims must stay together too, on a node that suits them.
func absentReplicas(set *appsv1.StatefulSet, claims []*corev1.PersistentVolumeClaim, present []corev1.Pod) (pods []corev1.Pod) {
	templates := set.Spec.VolumeClaimTemplates
	for _, claim := range claims {
		if len(templates) == 0 || claim.Namespace != set.Namespace {
			continue
		}
		ordinal, ok := strings.CutPrefix(claim.Name, templates[0].Name+"-"+set.Name+"-")
		name := set.Name + "-" + ordinal
		if _, err := strconv.ParseUint(ordinal, 10, 32); err != nil || !ok ||
			slices.ContainsFunc(present, func(pod corev1.Pod) bool { return pod.Namespace == set.Namespace && pod.Name == name }) {
			continue
		}
		pod := corev1.Pod{Spec: *set.Spec.Template.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
			Namespace: set.Namespace, Name: name, Labels: set.Spec.Template.Labels,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("StatefulSet"))},
		}}
		for _, template := range templates {
			source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: template.Name + "-" + name}
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: source}})
		}
		pods = append(pods, pod)
	}
	return pods
}
